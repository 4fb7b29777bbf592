"""The scaled sign: one bit a value, and the mean magnitude."""

import math

import numpy as np

from byzwire.common.compression import bits
from byzwire.common.compression.base import BaseCompressor
from byzwire.common.compression.message import Message, read_values
from byzwire.common.numerics import Array, Buffer, DType, Floats, kernel, total_magnitude
from byzwire.proto.byzwire_pb2 import SIGN


@kernel
def _signed(data: Array, magnitude: Floats, values: Floats) -> None:
    size = magnitude[0]
    for j in range(data.size):
        for bit in range(8):
            values[8 * j + bit] = -size if data[j] & (1 << bit) else size


def write_signs(values: Floats) -> bytes:
    return np.packbits(values < 0, bitorder="little").tobytes()


def read_signs(data: Buffer, count: int, magnitude: Floats) -> Floats:
    """`count` values, each plus or minus the one value in `magnitude`."""
    bits.require(data, count, 1)
    values = np.empty(8 * len(data), magnitude.dtype)
    _signed(np.frombuffer(data, np.uint8), magnitude, values)
    return values[:count]


class Sign(BaseCompressor):
    ENCODING = SIGN

    name: str = "sign"

    def alpha(self, size: int) -> float:
        return 2 / math.pi  # That of a normal vector. The bound, 1/d, is met only by a single spike.

    def contract(self, vector: Floats, key: int) -> Message:
        mean, signs = np.array([total_magnitude(vector) / vector.size], vector.dtype), write_signs(vector)
        return self.packed(mean, lambda mean: mean.tobytes() + signs, vector, key)

    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        mean = read_values(data[: dtype.itemsize], 1, dtype)
        return Message(read_signs(memoryview(data)[dtype.itemsize :], size, mean), encoding=SIGN)

    def longest(self, size: int, dtype: DType) -> int:
        return dtype.itemsize + bits.length(size, 1)
