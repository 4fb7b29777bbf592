"""Natural compression (Horváth et al. 2019): round at random to a neighbouring power of two.

Only the sign and the exponent travel. The chance of rounding up is the mantissa itself, so adding random
bits to the mantissa and dropping it does the rounding.
"""

from typing import Any

import numpy as np

from byzwire.common.compression import bits
from byzwire.common.compression.base import Quantiser
from byzwire.common.compression.message import Message, read_values
from byzwire.common.numerics import Array, Buffer, DType, Floats, kernel
from byzwire.common.numerics.draws import words
from byzwire.proto.byzwire_pb2 import NATURAL

# By a float's size: the integer of that size, the bits that travel, and the bits of the mantissa.
_FORMATS: dict[int, tuple[Any, int, int]] = {4: (np.uint32, 9, 23), 8: (np.uint64, 12, 52)}


@kernel
def _round(floats: Array, noise: Array, mantissa: int, codes: bits.Codes) -> None:
    """`floats` are seen as unsigned integers. The largest power of two is not rounded up, to Inf."""
    kind = floats.dtype.type
    low, exponents = kind((1 << mantissa) - 1), kind((1 << (8 * floats.itemsize - 1 - mantissa)) - 1)
    for j in range(floats.size):
        head = kind(floats[j] >> kind(mantissa))
        up = kind(kind(kind(floats[j] & low) + kind(noise[j] & low)) >> kind(mantissa))
        codes[j] = head + up if kind(head & exponents) < kind(exponents - kind(1)) else head


@kernel
def _expand(codes: bits.Codes, mantissa: int, scale: Floats, out: Floats, floats: Array) -> None:
    """`floats` is `out`, seen as unsigned integers."""
    for j in range(codes.size):
        floats[j] = floats.dtype.type(codes[j]) << floats.dtype.type(mantissa)
    for j in range(codes.size):
        out[j] *= scale[0]


class Natural(Quantiser):
    ENCODING = NATURAL

    name: str = "natural"

    def alpha(self, size: int) -> float:
        return 8 / 9

    def quantise(self, vector: Floats, key: int) -> tuple[Floats, bytes]:
        kind, width, mantissa = _FORMATS[vector.itemsize]
        codes, noise = np.empty(vector.size, np.uint16), words(key, -(-vector.nbytes // 8)).view(kind)
        _round(vector.view(kind), noise, mantissa, codes)
        return np.array([1], vector.dtype), bits.pack(codes, width)

    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        kind, width, mantissa = _FORMATS[dtype.itemsize]
        scale, values = read_values(data[: dtype.itemsize], 1, dtype), np.empty(size, dtype)
        codes = bits.unpack(memoryview(data)[dtype.itemsize :], size, width)
        _expand(codes, mantissa, scale, values, values.view(kind))
        return Message(values, encoding=NATURAL)

    def longest(self, size: int, dtype: DType) -> int:
        return dtype.itemsize + bits.length(size, _FORMATS[dtype.itemsize][1])
