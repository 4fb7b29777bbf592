"""A few bits for every value, with scales for each block. Its messages stay packed until they are used."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np

from byzwire.common.components import setting
from byzwire.common.compression import low_bit_kernels as kernels
from byzwire.common.compression.base import BaseCompressor
from byzwire.common.compression.low_bit_kernels import BLOCK, Blocks
from byzwire.common.compression.message import Message
from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Array, Buffer, DType, Floats, Indices, cores
from byzwire.proto.byzwire_pb2 import LOW_BIT

_ALPHA = {1: 0.63, 2: 0.87, 4: 0.98, 8: 0.9999}  # Those of a normal vector.
_EXPONENT = 0x7F80
_WINDOW_VALUES = 1 << 18


def _by_blocks(blocks: Blocks, work: Callable[[tuple[int, int]], None]) -> None:
    cores.by_blocks(work, BLOCK, blocks.starts.size - 1, 1)


class LowBitMessage(Message):
    def __init__(self, data: Array, blocks: Blocks, dtype: DType) -> None:
        self.indices, self.encoding, self.overwrite, self.statistics = None, LOW_BIT, False, None
        self.data, self._blocks, self._dtype = data, blocks, dtype
        self._scales = data[: blocks.offsets[0]].view(np.uint16)

    @cached_property
    def values(self) -> Floats:  # type: ignore[override]
        self._add_to(values := np.zeros(self._blocks.starts[-1], self._dtype))
        return values

    @property
    def floats(self) -> Floats:
        return (self._scales.astype(np.uint32) << 16).view(np.float32)

    def carrying(self, floats: Floats) -> Message:
        data = self.data.copy()
        data[: self._scales.nbytes].view(np.uint16)[:] = floats.astype(np.float32).view(np.uint32) >> 16
        return LowBitMessage(data, self._blocks, self._dtype)

    def apply(self, target: Floats, base: Floats | None = None) -> None:
        if base is not None and base is not target:
            target[:] = base
        self._add_to(target)

    def require_finite(self) -> None:
        if (self._scales & _EXPONENT == _EXPONENT).any():
            raise ProtocolError("NaN or Inf values", "not_finite")

    def _add_to(self, target: Floats) -> None:
        if target.shape != (self._blocks.starts[-1],):
            raise ValueError(f"a message of {self._blocks.starts[-1]} values cannot fill {target.shape}")
        data = np.frombuffer(self.data.data.toreadonly(), np.uint8)  # So that one kernel serves both ends.
        _by_blocks(self._blocks, lambda span: kernels.add(data, self._blocks, span, 1.0, target))


class LowBitRows:
    """The latest message of each worker, which the rules read as a matrix, a window of columns at a time."""

    def __init__(self, workers: int, blocks: Blocks, dtype: DType) -> None:
        self.shape, self.dtype = (workers, int(blocks.starts[-1])), dtype
        self._blocks = blocks
        self._messages = np.zeros((workers, blocks.offsets[-1]), np.uint8)

    def put(self, worker: int, message: Message) -> None:
        assert isinstance(message, LowBitMessage)
        self._messages[worker] = message.data

    def windows(
        self, sources: Indices, span: tuple[int, int], unit: int
    ) -> Iterator[tuple[Floats, int, int]]:
        width = max(1, _WINDOW_VALUES // sources.size // unit) * unit
        window = np.empty((self.shape[0], min(width, span[1] - span[0])), self.dtype)
        for first in range(*span, width):
            end = min(first + width, span[1])
            kernels.decode(self._messages, sources, self._blocks, first, end, window)
            yield window, first, end


class LowBit(BaseCompressor):
    ENCODING = LOW_BIT

    name: str = "low-bit"
    bits: Literal[1, 2, 4, 8] = setting(2, "For each value: 1, 2, 4 or 8.")

    def for_tensors(self, sizes: Sequence[int]) -> Self:
        bound = self.model_copy()
        vars(bound)["_blocks"] = Blocks.of(sizes, self.bits)
        return bound

    def blocks(self, size: int) -> Blocks:
        return vars(self).get("_blocks") or Blocks.of([size], self.bits)

    def alpha(self, size: int) -> float:
        return _ALPHA[self.bits]

    def contract(self, vector: Floats, key: int) -> Message:
        return self._encoded(kernels.encode, vector)

    def drain(self, error: Floats, key: int) -> Message:
        return self._encoded(kernels.drain, error)

    def _encoded(self, encode: Callable[..., None], vector: Floats) -> Message:
        blocks = self.blocks(vector.size)
        assert vector.size == blocks.starts[-1]
        data = np.empty(blocks.offsets[-1], np.uint8)
        _by_blocks(blocks, lambda span: encode(vector, blocks, span, data))
        return LowBitMessage(data, blocks, vector.dtype)

    def to_bytes(self, message: Message, size: int) -> Buffer:
        assert isinstance(message, LowBitMessage)
        return message.data.data

    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        blocks = self.blocks(size)
        if len(data) != blocks.offsets[-1]:
            raise ProtocolError(f"{len(data)} bytes of low-bit values instead of {blocks.offsets[-1]}")
        message = LowBitMessage(np.frombuffer(data, np.uint8), blocks, dtype)
        message.require_finite()
        return message

    def longest(self, size: int, dtype: DType) -> int:
        return int(self.blocks(size).offsets[-1])
