"""Top-K: the K largest magnitudes, ties to the lower index.

The kernels see floats as integers. With the sign bit masked, integer order is the order of magnitudes,
and it is total: NaN ranks above Inf.
"""

import math
from typing import Annotated, Any, Literal

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from byzwire.common.components import AnyCase, setting
from byzwire.common.compression import rice
from byzwire.common.compression.base import Sparsifier
from byzwire.common.compression.message import Message, read_values
from byzwire.common.numerics import Array, Buffer, DType, Floats, Indices, kernel
from byzwire.proto.byzwire_pb2 import TOP_K

_INTEGERS: dict[int, np.dtype[Any]] = {4: np.dtype(np.int32), 8: np.dtype(np.int64)}
_LARGEST_BFLOAT16 = 255 * 2.0**120
_BFLOAT16_BITS: np.dtype[Any] = np.dtype(np.uint16)
_FILTER_FROM = 1 << 14  # A shorter vector is searched whole.


@kernel
def _count_from(bits: Array, threshold: int) -> int:
    mask, level = bits.dtype.type(np.iinfo(bits.dtype).max), bits.dtype.type(threshold)
    count = np.int32(0)
    for j in range(bits.size):
        count = np.int32(count + (bits.dtype.type(bits[j] & mask) >= level))
    return int(count)


@kernel
def _select(bits: Array, floor: int, out: Indices) -> None:
    """Bisect for the threshold, given that at least `out.size` magnitudes reach `floor`."""
    mask = np.iinfo(bits.dtype).max
    low, high, above = floor, int(mask), 0
    probe = min(low + 1, high)  # Settles at once the common case of many ties at the floor.
    while low < high:
        count = _count_from(bits, probe)
        if count > out.size:
            low = probe
        else:
            high, above = probe - 1, count
            if count == out.size:
                low = high
        probe = high - ((high - low) >> 1)
    ties, found = out.size - above, 0
    for j in range(bits.size):
        magnitude = bits[j] & mask
        tied = (magnitude == low) & (ties > 0)
        out[found] = j
        ties -= tied
        found += (magnitude > low) | tied
        if found == out.size:
            break


@kernel
def _filter(bits: Array, floor: int, k: int, places: Indices, kept: Array) -> int:
    """Copy out what reaches `floor`, and return how many did, or -1 if there is no room for them.

    Once there are k, no later tie at the floor can be chosen, so those are skipped.
    """
    mask = bits.dtype.type(np.iinfo(bits.dtype).max)
    found = 0
    for start in range(0, bits.size, 64):
        if found + 64 > places.size:
            return -1
        level = bits.dtype.type(floor - (found < k))
        block = bits[start : start + 64]
        hits = 0
        for j in range(block.size):
            hits |= int(bits.dtype.type(block[j] & mask) > level) << j
        while hits:
            j = trailing_zeros(hits)
            places[found], kept[found] = start + j, block[j]
            found, hits = found + 1, hits & (hits - 1)
    return found


def _likely_floor(bits: Array, k: int) -> tuple[int, int]:
    """A magnitude that a little over k entries reach, judged from a sample, and room for those entries."""
    size = min(bits.size >> 7, 1 << 14)
    # A large prime stride wraps around irregularly, so that periodic data does not fool the sample.
    sample = bits[np.arange(size) * 2654435761 % bits.size] & np.iinfo(bits.dtype).max
    expected = k * size / bits.size
    rank = min(size, int(expected + 3.5 * math.sqrt(expected)) + 3)
    sample.partition(size - rank)
    return int(sample[size - rank]), min(bits.size, k + 2 * (rank + 8) * bits.size // size) + 64


def largest(vector: Floats, k: int) -> Indices:
    """The ascending indices of the k largest magnitudes in a float32 or float64 vector."""
    if not 0 < k <= vector.size < 2**31:
        raise ValueError(f"cannot keep {k} of {vector.size} values")
    bits = vector.view(_INTEGERS[vector.itemsize])
    chosen = np.empty(k, np.int64)
    floor = 0
    if bits.size >= _FILTER_FROM:
        floor, room = _likely_floor(bits, k)
        places, kept = np.empty(room, np.int64), np.empty(room, bits.dtype)
        found = _filter(bits, floor, k, places, kept)
        if found >= k:
            _select(kept[:found], floor, chosen)
            return places[chosen]
        if found >= 0:
            floor = 0
    _select(bits, floor, chosen)
    return chosen


@kernel
def _to_bfloat16(values: Floats) -> Array:
    """Round to nearest, ties to even. A finite value stays finite, and NaN stays NaN."""
    singles, halves = np.empty(values.size, np.float32), np.empty(values.size, np.uint16)
    for j in range(values.size):
        too_large = _LARGEST_BFLOAT16 < abs(values[j]) < np.inf
        singles[j] = math.copysign(_LARGEST_BFLOAT16, values[j]) if too_large else values[j]
    bits = singles.view(np.uint32)
    for j in range(values.size):
        halves[j] = 0x7FC0 if np.isnan(singles[j]) else (bits[j] + 0x7FFF + (bits[j] >> 16 & 1)) >> 16
    return halves


@kernel
def _from_bfloat16(halves: Array, out: Floats) -> Floats:
    bits = np.empty(halves.size, np.uint32)
    for j in range(halves.size):
        bits[j] = np.uint32(halves[j]) << 16
    singles = bits.view(np.float32)
    for j in range(halves.size):
        out[j] = singles[j]
    return out


class TopK(Sparsifier):
    ENCODING = TOP_K

    name: str = "top-k"
    values: Annotated[Literal["exact", "bfloat16"], AnyCase] = setting("exact", "How the values travel.")

    def contract(self, vector: Floats, key: int) -> Message:
        indices = largest(vector, self.k)
        if self.values == "exact":
            return Message(vector[indices], indices, TOP_K)
        code = rice.encode(indices, vector.size)
        return self.packed(vector[indices], lambda values: _to_bfloat16(values).tobytes() + code, vector, key)

    def to_bytes(self, message: Message, size: int) -> bytes:
        assert message.indices is not None
        code = rice.encode(message.indices, size) if self.values == "exact" else b""
        return bytes(super().to_bytes(message, size)) + code

    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        sent = dtype if self.values == "exact" else _BFLOAT16_BITS
        values = read_values(data[: self.k * sent.itemsize], self.k, sent)
        indices = rice.decode(data[values.nbytes :], size, self.k)
        if self.values == "bfloat16":
            values = _from_bfloat16(values, np.empty(self.k, dtype))
        return Message(values, indices, TOP_K)

    def longest(self, size: int, dtype: DType) -> int:
        return self.k * dtype.itemsize + rice.longest(size, self.k)
