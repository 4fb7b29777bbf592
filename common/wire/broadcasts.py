"""What the server sends in a round, as frames, and back."""

from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from byzwire.common.compression.codec import Codec
from byzwire.common.compression.message import Message, read_values
from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Buffer
from byzwire.common.wire import frames
from byzwire.proto import byzwire_pb2 as pb


@dataclass(slots=True)
class Broadcast:
    round: int
    message: Message
    phase: int = 0  # The method's own word on what to do this round, such as the side of its coin.
    snapshot: bool = False  # The message is the point to start from.
    checkpoint: int = 0  # If not zero, the stamp under which whoever answers saves its state.
    point: int = 0  # With local steps, the id of the shared point that it leads to.
    held: bool = False  # The worker holds that point already, and the message is empty.


def point_id(data: Buffer, after: int = 0) -> int:
    """That of the first values, or of the point to which a broadcast's bytes lead from the point `after`."""
    digest = sha256(after.to_bytes(8, "little"))
    digest.update(data)
    return int.from_bytes(digest.digest()[:8], "little") | 1


NOTHING = Message(np.empty(0))


class BroadcastCodec:
    """`dim` is the length of a snapshot."""

    def __init__(self, downlink: Codec, dim: int) -> None:
        self._downlink, self._dim = downlink, dim
        self.longest = max(downlink.longest, dim * downlink.dtype.itemsize)

    def encode(self, broadcast: Broadcast) -> list[bytes]:
        down, message = pb.Down(), broadcast.message
        head = down.broadcast
        head.round, head.phase, head.snapshot = broadcast.round, broadcast.phase, broadcast.snapshot
        head.encoding, head.overwrite = message.encoding, message.overwrite
        head.checkpoint, head.point, head.held = broadcast.checkpoint, broadcast.point, broadcast.held
        return frames.split(down, head, b"" if broadcast.held else self._downlink.encode(message))

    def decode(self, head: pb.Broadcast, data: Buffer) -> Broadcast:
        if head.held:
            message = NOTHING
        elif head.snapshot:
            message = Message(read_values(data, self._dim, self._downlink.dtype), overwrite=True)
        else:
            message = self._downlink.decode(head, data, 0, dense=head.encoding == pb.DENSE)
        return Broadcast(
            head.round, message, head.phase, head.snapshot, head.checkpoint, head.point, head.held
        )


class Inbox:
    """Turns the frames of one stream into whole broadcasts and the server's other messages."""

    def __init__(self, codec: BroadcastCodec) -> None:
        self._codec = codec
        self._assembly: frames.Assembly[pb.Broadcast] | None = None

    @property
    def share(self) -> float | None:
        """How much has come of a broadcast that is still arriving."""
        return self._assembly.share if self._assembly else None

    def feed(self, frame: bytes) -> Broadcast | pb.Down | None:
        """A Welcome or a Stop may come between the chunks of a broadcast."""
        if (assembly := self._assembly) and frames.is_chunk(frame):
            if (data := assembly.add(frame)) is None:
                return None
            self._assembly = None
            return self._codec.decode(assembly.head, data)
        down = frames.parse(pb.Down, frame)
        if down.HasField("chunk"):
            raise ProtocolError("a chunk of no broadcast")
        if not down.HasField("broadcast"):
            return down
        if not down.broadcast.remaining:
            return self._codec.decode(down.broadcast, down.broadcast.data)
        self._assembly = frames.Assembly(down.broadcast, self._codec.longest)
        return None
