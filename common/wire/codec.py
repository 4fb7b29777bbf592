"""One direction of the link: a compressor, bound to the width, the precision and the random streams."""

from byzwire.common.arrays import Buffer, DType, Floats
from byzwire.common.compressors.base import Compressor
from byzwire.common.errors import ProtocolError
from byzwire.common.streams import Purpose, Streams
from byzwire.common.wire.message import Message, read_values
from byzwire.proto.byzwire_pb2 import DENSE, Broadcast, Reply


class Codec:
    def __init__(self, compressor: Compressor, size: int, dtype: DType, streams: Streams, purpose: Purpose):
        self._compressor = compressor
        self._size = size
        self._dtype = dtype
        self._streams = streams
        self._purpose = purpose
        self.longest = max(size * dtype.itemsize, compressor.longest(size, dtype))

    def _key(self, worker: int, round: int) -> int:
        return self._streams.key(self._purpose, worker, round) if self._compressor.RANDOM else 0

    def contract(self, vector: Floats, worker: int, round: int) -> Message:
        """C(v): the legal message nearest to `vector`."""
        return self._compressor.contract(vector, self._key(worker, round))

    def estimate(self, vector: Floats, worker: int, round: int) -> Message:
        """Q(v): a message whose expectation is `vector`."""
        return self._compressor.estimate(vector, self._key(worker, round))

    def compress(self, vector: Floats, worker: int, round: int) -> Message:
        """The compressor as it was published: Q(v) if it is unbiased, and otherwise C(v)."""
        return (self.estimate if self._compressor.unbiased else self.contract)(vector, worker, round)

    def encode(self, message: Message) -> Buffer:
        """It may be a view of the message's values."""
        if message.encoding == DENSE:
            return message.values.data.cast("B")
        return self._compressor.encode(message, self._size)

    def decode(self, head: Reply | Broadcast, data: Buffer, worker: int, *, dense: bool) -> Message:
        """Read a dense vector, or else one of this link's compressor. `data` may be anything at all."""
        if head.encoding != (DENSE if dense else self._compressor.ENCODING):
            raise ProtocolError("the wrong encoding")
        if dense:
            return Message(read_values(data, self._size, self._dtype), overwrite=head.overwrite)
        return self._compressor.decode(data, self._size, self._dtype, self._key(worker, head.round))
