"""GSpar (Wangni, Wang, Liu, Zhang 2018): keep v_j with chance p_j = min(lambda |v_j|, 1), as v_j/p_j.

The values with p_j = 1 travel exactly. The others all become +-1/lambda, and cost an index and a sign. They
are drawn by systematic sampling, which has the same chances and variance as independent draws, but never
keeps more than K.
"""

import struct

import numpy as np

from byzwire.common.arrays import Buffer, DType, Floats, Indices
from byzwire.common.compressors.base import Quantiser, Sparsifier
from byzwire.common.compressors.sign import read_signs, write_signs
from byzwire.common.compressors.top_k import largest
from byzwire.common.errors import ProtocolError
from byzwire.common.jit import kernel, reduction
from byzwire.common.streams import uniform
from byzwire.common.wire import bits, rice
from byzwire.common.wire.message import Message, read_values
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
        leading = rest[top]
        rest[top] = 0
        with np.errstate(over="ignore", invalid="ignore"):
            # With the c largest exact, 1/lambda is shares[c]. The least c at which no other passes it holds.
            shares = (_total(rest) + leading[::-1].cumsum(dtype=float)[::-1]) / np.arange(self.k, 0, -1)
            count = int((leading <= shares).argmax())
            shared = np.array([shares[count]], vector.dtype)
        rest[top[count:]] = leading[count:]
        drawn = np.empty(self.k - count, np.int64)
        drawn = drawn[: _sample(rest, shares[count], uniform(key, 1)[0], drawn)]
        exact = np.sort(top[:count])
        indices = np.sort(np.concatenate((exact, drawn)))
        where = _code(indices, vector.size)
        code = write_signs(vector[drawn]) + where + _code(indices.searchsorted(exact), indices.size)
        return np.concatenate((shared, vector[exact])), code + _COUNTS.pack(indices.size, count, len(where))

    def decode(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        body, tail = data[: -_COUNTS.size], data[-_COUNTS.size :]
        kept, count, length = _COUNTS.unpack(tail) if len(tail) == _COUNTS.size else (0, 1, 0)
        signs_at = (count + 1) * dtype.itemsize
        indices_at = signs_at + bits.length(kept - count, 1)
        if not count <= kept <= self.k or indices_at + length > len(body):
            raise ProtocolError(f"not a message of at most {self.k} values")
        floats = read_values(body[:signs_at], count + 1, dtype)
        indices = _indices(body[indices_at : indices_at + length], size, kept)
        exact, values = np.zeros(kept, bool), np.empty(kept, dtype)
        exact[_indices(body[indices_at + length :], kept, count)] = True
        values[exact], values[~exact] = (
            floats[1:],
            read_signs(body[signs_at:indices_at], kept - count, floats[:1]),
        )
        return Message(values, indices, GSPAR)

    def longest(self, size: int, dtype: DType) -> int:
        return (self.k + 1) * (dtype.itemsize + 1) + rice.longest(size, self.k) + _COUNTS.size + 8
