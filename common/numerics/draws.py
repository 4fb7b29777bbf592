"""Counter-based random streams, as specified in proto/README.md.

A draw is a pure function of (seed, purpose, worker, round), so there is no generator to share or to save.
"""

import struct
from enum import IntEnum
from functools import lru_cache
from hashlib import blake2b
from typing import Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from byzwire.common.numerics.arrays import DType, Floats, Indices
from byzwire.common.numerics.jit import kernel

_PLACE = struct.Struct("<III")


class Purpose(IntEnum):
    UPLINK = 1
    DOWNLINK = 2
    MINIBATCH = 3
    SPLIT = 4
    HOLDOUT = 5
    MODEL = 6
    COIN = 7
    AGGREGATION = 8
    ATTACK = 9
    NOISE = 10
    DIRECTIONS = 11
    METHOD = 12
    VALIDATION = 13


class Streams:
    """Hands out the key of each stream. Without the secret, one key says nothing about another."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    @classmethod
    def from_seed(cls, seed: int) -> Self:
        return cls(seed.to_bytes(8, "little"))

    @lru_cache(maxsize=4)  # noqa: B019  In a simulation, both ends of a link ask for the same.
    def key(self, purpose: Purpose, worker: int = 0, round: int = 0) -> int:
        digest = blake2b(self._secret + _PLACE.pack(purpose, worker, round), digest_size=8).digest()
        return int.from_bytes(digest, "little", signed=True)


@kernel
def _word(key: int, counter: int) -> np.uint64:
    """Output number `counter` of SplitMix64, started at `key`."""
    z = np.uint64(key) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def _uniform(key: int, out: Floats) -> None:
    for counter in range(out.size):
        out[counter] = (_word(key, counter) >> np.uint64(11)) * 2.0**-53


@kernel
def _words(key: int, out: NDArray[np.uint64]) -> None:
    for counter in range(out.size):
        out[counter] = _word(key, counter)


@kernel
def _coarse_uniform(key: int, out: Floats) -> None:
    for counter in range(out.size >> 1):
        word = _word(key, counter)
        out[2 * counter] = np.float32(np.int32(word & np.uint64(0xFFFFFF))) * np.float32(2.0**-24)
        out[2 * counter + 1] = np.float32(np.int32(word >> np.uint64(40))) * np.float32(2.0**-24)


@kernel
def _subset(key: int, size: int, out: Indices) -> None:
    """Floyd's algorithm on the bit set `taken`, which then gives the members in order."""
    taken = np.zeros((size + 63) >> 6, np.int64)
    for counter in range(out.size):
        top = size - out.size + counter
        pick = np.int64(_word(key, counter) % np.uint64(top + 1))
        if (taken[pick >> 6] >> (pick & 63)) & 1:
            pick = np.int64(top)
        taken[pick >> 6] |= 1 << (pick & 63)
    found = 0
    for block in range(taken.size):
        bits = taken[block]
        while bits:
            out[found] = 64 * block + trailing_zeros(bits)
            bits &= bits - 1
            found += 1


def uniform(key: int, count: int) -> Floats:
    """`count` float64 values in [0, 1)."""
    out = np.empty(count)
    _uniform(key, out)
    return out


def words(key: int, count: int) -> NDArray[np.uint64]:
    out = np.empty(count, np.uint64)
    _words(key, out)
    return out


def coarse_uniform(key: int, count: int) -> Floats:
    """`count` float32 values in [0, 1), two to a word, for a sender's own rounding."""
    out = np.empty(count + count % 2, np.float32)
    _coarse_uniform(key, out)
    return out[:count]


def signs(key: int, count: int, dtype: DType) -> Floats:
    """`count` values of +-1, from the bits of the words."""
    bits = np.unpackbits(words(key, -(-count // 64)).view(np.uint8), count=count, bitorder="little")
    return np.asarray((1 - 2 * bits.view(np.int8)).astype(dtype))


def normal(key: int, count: int) -> Floats:
    """`count` standard normal float64 values. Their last bits may differ between machines."""
    draws = uniform(key, 2 * count)
    return np.asarray(np.sqrt(-2 * np.log1p(-draws[::2])) * np.cos(2 * np.pi * draws[1::2]))


def generator(key: int) -> np.random.Generator:
    """For a user's code, and for draws that no other process must repeat."""
    return np.random.default_rng(key % 2**64)


def subset(key: int, size: int, count: int) -> Indices:
    """`count` of range(size), drawn without replacement, in ascending order."""
    if not 0 <= count <= size:
        raise ValueError(f"cannot draw {count} of {size}")
    out = np.empty(count, np.int64)
    _subset(key, size, out)
    return out


def permutation(key: int, size: int) -> Indices:
    return uniform(key, size).argsort(kind="stable")
