"""A Broadcast as frames, and back."""

from byzwire.common.arrays import Buffer
from byzwire.common.errors import ProtocolError
from byzwire.common.methods.base import Broadcast, Context
from byzwire.common.wire import frames
from byzwire.common.wire.message import Message, read_values
from byzwire.proto import byzwire_pb2 as pb


def encode(broadcast: Broadcast, context: Context) -> list[bytes]:
    message = broadcast.message
    down = pb.Down(
        broadcast={
            "round": broadcast.round,
            "encoding": message.encoding,
            "overwrite": message.overwrite,
            "snapshot": broadcast.snapshot,
            "phase": broadcast.phase,
            "checkpoint": broadcast.checkpoint,
        }
    )
    return frames.split(down, down.broadcast, context.downlink.encode(message))


def longest(context: Context) -> int:
    return max(context.downlink.longest, context.dim * context.dtype.itemsize)


class Inbox:
    """Turns the frames of one stream into whole broadcasts and the server's other messages."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._assembly: frames.Assembly[pb.Broadcast] | None = None

    def feed(self, frame: bytes) -> Broadcast | pb.Down | None:
        """A Welcome or a Stop may come between the chunks of a broadcast."""
        data: Buffer | None
        if self._assembly and frames.is_chunk(frame):
            head, data = self._assembly.head, self._assembly.add(frame)
            if data is None:
                return None
            self._assembly = None
        elif (down := frames.parse(pb.Down, frame)).HasField("broadcast"):
            head = down.broadcast
            if head.remaining:
                self._assembly = frames.Assembly(head, longest(self._context))
                return None
            data = head.data
        elif down.HasField("chunk"):
            raise ProtocolError("a chunk of no broadcast")
        else:
            return down
        if head.snapshot:
            message = Message(read_values(data, self._context.dim, self._context.dtype), overwrite=True)
        else:
            message = self._context.downlink.decode(head, data, 0, dense=head.encoding == pb.DENSE)
        return Broadcast(head.round, message, head.phase, head.snapshot, head.checkpoint)
