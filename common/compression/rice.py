"""Rice coding of K ascending indices below d: for K <= d/2, at most 1.12 log2 C(d, K) bits and 2 bytes.

proto/README.md gives the layout. The decoder reads untrusted bytes and numba checks no bounds, so it
checks its own. Each set of indices has exactly one code.
"""

from functools import lru_cache

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Buffer, Indices, kernel


@lru_cache(maxsize=256)
def _layout(size: int, count: int) -> tuple[int, int]:
    """The width of the remainders that makes the longest code shortest, and that code's length in bytes."""
    bits, width = min((count * (width + 1) + ((size - count) >> width), width) for width in range(32))
    return width, (bits + 7) >> 3


@kernel
def _encode(indices: Indices, size: int, width: int, code: NDArray[np.uint8]) -> int:
    """Fill the zeroed `code` and return its length, or -1 if the indices are not ascending below `size`."""
    previous, pending, held, byte = -1, 0, 0, 0
    mark = indices.size * width - 1
    for index in indices:
        gap = index - previous - 1
        if gap < 0 or index >= size:
            return -1
        previous = index
        pending |= (gap & ((1 << width) - 1)) << held
        held += width
        while held >= 8:
            code[byte] = pending & 255
            pending, held, byte = pending >> 8, held - 8, byte + 1
        mark += (gap >> width) + 1
        if mark >> 3 >= code.size:
            return -1
        code[mark >> 3] |= 1 << (mark & 7)
    code[byte] |= pending
    return (mark >> 3) + 1


@kernel
def _decode(code: NDArray[np.uint8], size: int, width: int, out: Indices) -> bool:
    first_mark = out.size * width
    if code.size * 8 < first_mark + out.size or code[code.size - 1] == 0:
        return False
    found, previous_mark = 0, first_mark - 1
    for start in range(first_mark >> 3, code.size, 7):
        marks = 0
        for offset in range(min(7, code.size - start)):
            marks |= int(code[start + offset]) << (8 * offset)
        if 8 * start < first_mark:
            marks &= -1 << (first_mark & 7)
        while marks:
            if found == out.size:
                return False
            mark = 8 * start + trailing_zeros(marks)
            out[found] = mark - previous_mark - 1
            found, previous_mark, marks = found + 1, mark, marks & (marks - 1)
    if found < out.size:
        return False
    index, pending, held, byte = -1, 0, 0, 0
    for j in range(out.size):
        while held < width:
            pending, held, byte = pending | int(code[byte]) << held, held + 8, byte + 1
        index += (out[j] << width) + (pending & ((1 << width) - 1)) + 1
        pending, held = pending >> width, held - width
        out[j] = index
    return index < size


def longest(size: int, count: int) -> int:
    """The most bytes that `count` indices below `size` can take."""
    return _layout(size, count)[1]


def encode(indices: Indices, size: int) -> bytes:
    if not 0 < indices.size <= size:
        raise ValueError(f"cannot code {indices.size} indices below {size}")
    width, limit = _layout(size, indices.size)
    code = np.zeros(limit, np.uint8)
    length = _encode(indices, size, width, code)
    if length < 0:
        raise ValueError(f"the indices must ascend and stay below {size}")
    return code[:length].tobytes()


def decode(code: Buffer, size: int, count: int) -> Indices:
    width, limit = _layout(size, count)
    out = np.empty(count, np.int64)
    # The limit on the length also keeps the sums of gaps far from overflow.
    if not 0 < len(code) <= limit or not _decode(np.frombuffer(code, np.uint8), size, width, out):
        raise ProtocolError(f"not the code of {count} ascending indices below {size}")
    return out
