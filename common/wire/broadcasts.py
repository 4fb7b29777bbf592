"""What the server sends in a round, as frames, and back."""

from dataclasses import dataclass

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
        head.checkpoint = broadcast.checkpoint
        return frames.split(down, head, self._downlink.encode(message))

    def decode(self, head: pb.Broadcast, data: Buffer) -> Broadcast:
        if head.snapshot:
            message = Message(read_values(data, self._dim, self._downlink.dtype), overwrite=True)
        else:
            message = self._downlink.decode(head, data, 0, dense=head.encoding == pb.DENSE)
        return Broadcast(head.round, message, head.phase, head.snapshot, head.checkpoint)


class Inbox:
    """Turns the frames of one stream into whole broadcasts and the server's other messages."""

    def __init__(self, codec: BroadcastCodec) -> None:
        self._codec = codec
        self._assembly: frames.Assembly[pb.Broadcast] | None = None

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
