"""GSpar (Wangni, Wang, Liu, Zhang 2018): keep v_j with chance p_j = min(lambda |v_j|, 1), as v_j/p_j.

The values with p_j = 1 travel exactly. The others all become +-1/lambda, and cost an index and a sign. They
are drawn by systematic sampling, which has the same chances and variance as independent draws, but never
keeps more than K.
"""

import struct

import numpy as np

from byzwire.common.compression import bits, rice
from byzwire.common.compression.base import Quantiser, Sparsifier
from byzwire.common.compression.message import Message, read_values
from byzwire.common.compression.sign import read_signs, write_signs
from byzwire.common.compression.top_k import largest
from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Buffer, DType, Floats, Indices, kernel, reduction, uniform
from byzwire.proto.byzwire_pb2 import GSPAR

_COUNTS = struct.Struct("<III")  # The values kept, the exact ones among them, and the bytes of the indices.


@reduction
def _total(magnitudes: Floats) -> float:
    total = 0.0
    for j in range(magnitudes.size):
        total += magnitudes[j]
    return total


@kernel
def _sample(magnitudes: Floats, shared: float, offset: float, out: Indices) -> int:
    """Lay the magnitudes end to end, and pick those hit by a comb whose teeth are `shared` apart."""
    found, gap = 0, (1 - offset) * shared
    for j in range(magnitudes.size):
        gap -= magnitudes[j]
        if gap <= 0 and magnitudes[j] > 0:
            out[found] = j
            found, gap = found + 1, gap + shared
            if found == out.size:
                break
    return found


@kernel
def _choose(
    vector: Floats, rest: Floats, top: Indices, offset: float
) -> tuple[Floats, Floats, Indices, Indices]:
    """`rest` is the magnitudes, which this uses up, and `top` the places of the K largest, from the largest.

    Returns 1/lambda followed by the exact values, the values that were drawn, the indices of both, and the
    places of the exact ones among those.
    """
    for index in top:
        rest[index] = 0
    # With the c largest exact, 1/lambda is the others' sum over K - c. Lower c while none of them passes it.
    total, count, shared = _total(rest), top.size, 0.0
    while count and (count == top.size or abs(vector[top[count - 1]]) <= shared):
        count -= 1
        rest[top[count]] = abs(vector[top[count]])
        total += rest[top[count]]
        shared = total / (top.size - count)
    drawn = np.empty(top.size - count, np.int64)
    drawn, exact = drawn[: _sample(rest, shared, offset, drawn)], np.sort(top[:count])
    floats, indices = np.empty(count + 1, vector.dtype), np.empty(count + drawn.size, np.int64)
    floats[0], places, taken = shared, np.empty(count, np.int64), 0
    for place in range(indices.size):
        if taken < count and (place - taken == drawn.size or exact[taken] < drawn[place - taken]):
            indices[place], places[taken], floats[taken + 1] = exact[taken], place, vector[exact[taken]]
            taken += 1
        else:
            indices[place] = drawn[place - taken]
    return floats, vector[drawn], indices, places


def _code(indices: Indices, size: int) -> bytes:
    return rice.encode(indices, size) if indices.size else b""


def _indices(code: Buffer, size: int, count: int) -> Indices:
    if not count and code:
        raise ProtocolError("a code of no indices")
    return rice.decode(code, size, count) if count else np.empty(0, np.int64)


class GSpar(Quantiser, Sparsifier):
    ENCODING = GSPAR

    name: str = "gspar"

    def quantise(self, vector: Floats, key: int) -> tuple[Floats, bytes]:
        rest, top = np.abs(vector), largest(vector, self.k)
        top = top[(-rest[top]).argsort(kind="stable")]
        floats, drawn, indices, places = _choose(vector, rest, top, uniform(key, 1)[0])
        where = _code(indices, vector.size)
        code = write_signs(drawn) + where + _code(places, indices.size)
        return floats, code + _COUNTS.pack(indices.size, places.size, len(where))

    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        body, tail = data[: -_COUNTS.size], data[-_COUNTS.size :]
        kept, count, length = _COUNTS.unpack(tail) if len(tail) == _COUNTS.size else (0, 1, 0)
        signs_at = (count + 1) * dtype.itemsize
        indices_at = signs_at + bits.length(kept - count, 1)
        if not count <= kept <= self.k or indices_at + length > len(body):
            raise ProtocolError(f"not a message of at most {self.k} values")
        floats = read_values(body[:signs_at], count + 1, dtype)
        indices = _indices(body[indices_at : indices_at + length], size, kept)
        values = read_signs(body[signs_at:indices_at], kept - count, floats[:1])
        places = _indices(body[indices_at + length :], kept, count)
        values = np.insert(values, places - np.arange(count), floats[1:]) if count else values
        return Message(values, indices, GSPAR)

    def longest(self, size: int, dtype: DType) -> int:
        return (self.k + 1) * (dtype.itemsize + 1) + rice.longest(size, self.k) + _COUNTS.size + 8
