"""One direction of the link: a compressor, bound to the width, the precision and the random streams."""

from byzwire.common.components import State
from byzwire.common.compression.base import BaseCompressor
from byzwire.common.compression.message import Message, read_values
from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Buffer, DType, Floats, Purpose, Streams
from byzwire.proto.byzwire_pb2 import DENSE, Broadcast, Reply


class Codec:
    def __init__(
        self, compressor: BaseCompressor, size: int, dtype: DType, streams: Streams, purpose: Purpose
    ):
        self._compressor, self._size, self._streams, self._purpose = compressor, size, streams, purpose
        self.dtype = dtype
        self.state = State()
        self.is_dense, self.may_remember = compressor.ENCODING == DENSE, bool(compressor.reference)
        self.longest = max(size * dtype.itemsize, compressor.longest(size, dtype))

    def for_sender(self, state: State) -> "Codec":
        """A copy whose compressor remembers in `state`."""
        compressor = self._compressor.remembering(state)
        codec = Codec(compressor, self._size, self.dtype, self._streams, self._purpose)
        codec.state = state
        return codec

    def _key(self, worker: int, round: int) -> int:
        return self._streams.key(self._purpose, worker, round) if self._compressor.RANDOM else 0

    def contract(self, vector: Floats, worker: int, round: int) -> Message:
        """C(v): the legal message nearest to `vector`."""
        return self._compressor.contract(vector, self._key(worker, round))

    def compress(self, vector: Floats, worker: int, round: int) -> Message:
        """Q(v), whose expectation is `vector`, if the compressor is unbiased, and otherwise C(v)."""
        form = self._compressor.estimate if self._compressor.unbiased else self._compressor.contract
        return form(vector, self._key(worker, round))

    def encode(self, message: Message) -> Buffer:
        """It may be a view of the message's values."""
        if message.encoding == DENSE:
            return message.values.data.cast("B")
        return self._compressor.to_bytes(message, self._size)

    def decode(self, head: Reply | Broadcast, data: Buffer, worker: int, *, dense: bool) -> Message:
        """Read a dense vector, or else one of this link's compressor. `data` may be anything at all."""
        if head.encoding != (DENSE if dense else self._compressor.ENCODING):
            raise ProtocolError("the wrong encoding")
        if dense:
            return Message(read_values(data, self._size, self.dtype), overwrite=head.overwrite)
        return self._compressor.from_bytes(data, self._size, self.dtype, self._key(worker, head.round))
