"""QSGD (Alistarh et al. 2017): each block's norm, and its values rounded at random to multiples of norm/s."""

import math

import numpy as np

from byzwire.common.components import setting
from byzwire.common.compression import bits
from byzwire.common.compression.base import Quantiser
from byzwire.common.compression.message import Message, read_values
from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Buffer, DType, Floats, kernel, reduction
from byzwire.common.numerics.draws import coarse_uniform
from byzwire.proto.byzwire_pb2 import QSGD


@reduction
def _square(block: Floats, scale: float) -> float:
    total = 0.0
    for j in range(block.size):
        total += _scaled(block[j], scale) ** 2
    return total


@kernel
def _scaled(value: float, scale: float) -> float:
    """Apart from the sum, so that the scaling comes before the square."""
    return value * scale


@kernel
def _round(vector: Floats, draws: Floats, levels: int, size: int, norms: Floats, codes: bits.Codes) -> None:
    for place in range(norms.size):
        span = slice(place * size, (place + 1) * size)
        block, chances, out = vector[span], draws[span], codes[span]
        scale, square = 1.0, _square(block, 1.0)
        if not 1e-200 < square < 1e200:
            scale = 2.0**600 if square < 1 else 2.0**-600
            square = _square(block, scale)
        norms[place] = math.sqrt(square) / scale
        per_unit = levels / (norms[place] * scale) if norms[place] else 0.0
        for j in range(block.size):
            level = levels + block[j] * scale * per_unit + chances[j]
            out[j] = np.int32(min(level, 2.0 * levels) if level > 0 else 0.0)


@kernel
def _expand(codes: bits.Codes, levels: int, size: int, norms: Floats, out: Floats) -> bool:
    legal, share = True, out.dtype.type(1 / levels)
    for place in range(norms.size):
        span = slice(place * size, (place + 1) * size)
        block, values, unit = codes[span], out[span], norms[place] * share
        for j in range(block.size):
            legal &= block[j] <= 2 * levels
            values[j] = unit * out.dtype.type(np.int32(block[j]) - np.int32(levels))
    return legal


class Qsgd(Quantiser):
    ENCODING = QSGD

    name: str = "qsgd"
    levels: int = setting(7, "The multiples of a block's norm to round to.", ge=1, le=32767)
    block: int = setting(256, "The values that share one norm.", ge=1, le=10**9)

    @property
    def _width(self) -> int:
        return (2 * self.levels).bit_length()

    def alpha(self, size: int) -> float:
        block = min(size, self.block)
        return 1 / (1 + min(block / self.levels**2, math.sqrt(block) / self.levels))

    def quantise(self, vector: Floats, key: int) -> tuple[Floats, bytes]:
        norms, codes = np.empty(-(-vector.size // self.block), vector.dtype), np.empty(vector.size, np.uint16)
        _round(vector, coarse_uniform(key, vector.size), self.levels, self.block, norms, codes)
        return norms, bits.pack(codes, self._width)

    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        blocks, values = -(-size // self.block), np.empty(size, dtype)
        norms = read_values(data[: blocks * dtype.itemsize], blocks, dtype)
        codes = bits.unpack(memoryview(data)[norms.nbytes :], size, self._width)
        if not _expand(codes, self.levels, self.block, norms, values):
            raise ProtocolError(f"a level above {self.levels}")
        return Message(values, encoding=QSGD)

    def longest(self, size: int, dtype: DType) -> int:
        return -(-size // self.block) * dtype.itemsize + bits.length(size, self._width)
