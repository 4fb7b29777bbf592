"""Small unsigned integers packed at a fixed width of up to 16 bits, least significant bit first."""

import numpy as np
from numpy.typing import NDArray

from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Buffer, kernel

Codes = NDArray[np.uint16]

# Both kernels handle four codes at a time, which fill a whole number of half bytes.


@kernel
def _pack(codes: Codes, width: int, words: NDArray[np.uint64]) -> None:
    pending, held, filled, span = np.uint64(0), 0, 0, 4 * width
    for start in range(0, codes.size, 4):
        group = np.uint64(0)
        for j in range(min(4, codes.size - start)):
            group |= np.uint64(codes[np.uint64(start + j)]) << np.uint64(j * width)
        pending |= group << np.uint64(held)
        if held + span >= 64:
            words[filled] = pending
            pending, filled = (group >> np.uint64(1)) >> np.uint64(63 - held), filled + 1
        held = (held + span) & 63
    words[filled] = pending


@kernel
def _unpack(words: NDArray[np.uint64], width: int, codes: Codes) -> None:
    """`codes` is padded to a multiple of four, and `words` by two."""
    mask = np.uint64((1 << width) - 1)
    for start in range(0, codes.size, 4):
        word, shift = np.uint64((start * width) >> 6), np.uint64((start * width) & 63)
        group = words[word] >> shift | (words[word + np.uint64(1)] << np.uint64(1)) << (np.uint64(63) - shift)
        for j in range(4):
            codes[np.uint64(start + j)] = (group >> np.uint64(j * width)) & mask


def length(count: int, width: int) -> int:
    return (count * width + 7) >> 3


def pack(codes: Codes, width: int) -> bytes:
    """Each code must be below 2^width."""
    size = length(codes.size, width)
    words = np.empty(size // 8 + 2, np.uint64)
    _pack(codes, width, words)
    return words.view(np.uint8)[:size].tobytes()


def require(data: Buffer, count: int, width: int) -> None:
    """Refuse all but `count` codes and zeros up to the end of the last byte."""
    if len(data) != length(count, width) or (count and data[-1] >> ((count * width - 1) % 8 + 1)):
        raise ProtocolError(f"not {count} codes of {width} bits")


def unpack(data: Buffer, count: int, width: int) -> Codes:
    require(data, count, width)
    words, codes = np.zeros(len(data) // 8 + 3, np.uint64), np.empty(-(-count // 4) * 4, np.uint16)
    words.data.cast("B")[: len(data)] = data
    _unpack(words, width, codes)
    return codes[:count]
