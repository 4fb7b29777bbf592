"""One direction of the link: a compressor, bound to the width, the precision and the random streams."""

from copy import copy

import numpy as np

from byzwire.common.components import State
from byzwire.common.compression.base import BaseCompressor
from byzwire.common.compression.message import Message, read_values
from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Buffer, Floats, ParameterSpec, Purpose, Streams
from byzwire.proto.byzwire_pb2 import DENSE, Broadcast, Reply


class Codec:
    def __init__(
        self,
        compressor: BaseCompressor,
        size: int,
        parameters: ParameterSpec,
        streams: Streams,
        purpose: Purpose,
    ):
        self.compressor = compressor.for_tensors(parameters.sizes if size == parameters.trained else [size])
        self._size, self._streams, self._purpose = size, streams, purpose
        self.dtype = dtype = parameters.dtype
        self._statistics = parameters.size - parameters.trained
        self.state = State()
        self.is_dense, self.may_remember = compressor.ENCODING == DENSE, bool(compressor.reference)
        vector = max(size * dtype.itemsize, self.compressor.longest(size, dtype))
        self.longest = vector + self._statistics * dtype.itemsize

    def for_sender(self, state: State) -> "Codec":
        """A copy whose compressor remembers in `state`."""
        codec = copy(self)
        codec.compressor, codec.state = self.compressor.remembering(state), state
        return codec

    def _key(self, worker: int, round: int) -> int:
        return self._streams.key(self._purpose, worker, round) if self.compressor.RANDOM else 0

    def contract(self, vector: Floats, worker: int, round: int) -> Message:
        """C(v): the legal message nearest to `vector`."""
        return self.compressor.contract(vector, self._key(worker, round))

    def compress(self, vector: Floats, worker: int, round: int) -> Message:
        """Q(v), whose expectation is `vector`, if the compressor is unbiased, and otherwise C(v)."""
        form = self.compressor.estimate if self.compressor.unbiased else self.compressor.contract
        return form(vector, self._key(worker, round))

    def drain(self, error: Floats, worker: int, round: int) -> Message:
        """C(e), which leaves in `error` only what it loses."""
        return self.compressor.drain(error, self._key(worker, round))

    def encode(self, message: Message) -> Buffer:
        """It may be a view of the message's values."""
        if message.encoding == DENSE:
            data: Buffer = message.values.data.cast("B")
        else:
            data = self.compressor.to_bytes(message, self._size)
        return data if message.statistics is None else b"".join((data, message.statistics.data))

    def decode(self, head: Reply | Broadcast, data: Buffer, worker: int, *, dense: bool) -> Message:
        """Read a dense vector, or else one of this link's compressor. `data` may be anything at all."""
        if head.encoding != (DENSE if dense else self.compressor.ENCODING):
            raise ProtocolError("the wrong encoding")
        statistics = None
        if self._statistics:
            view, cut = memoryview(data), -self._statistics * self.dtype.itemsize
            data, statistics = view[:cut], read_values(bytes(view[cut:]), self._statistics, self.dtype)
            if not np.isfinite(statistics).all():
                raise ProtocolError("NaN or Inf statistics", "not_finite")
        if dense:
            message = Message(read_values(data, self._size, self.dtype), overwrite=head.overwrite)
        else:
            message = self.compressor.from_bytes(data, self._size, self.dtype, self._key(worker, head.round))
        message.statistics = statistics
        return message
