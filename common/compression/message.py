"""A vector exactly as its receiver sees it.

The mirror rule rests on this type: a sender updates its own copy from the Message that it encodes, and
decoding gives back the same bits.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Buffer, DType, Floats, Indices, kernel
from byzwire.proto.byzwire_pb2 import DENSE, Encoding


@kernel
def _is_finite(values: Floats, base: Floats | None, indices: Indices | None) -> bool:
    """The values, added to those places of `base`. numba compiles it apart for each argument that is None."""
    finite = True
    for j in range(values.size):
        if base is None:
            finite &= np.isfinite(values[j])
        else:
            finite &= np.isfinite(base[j if indices is None else indices[j]] + values[j])
    return finite


@kernel
def _scatter_add(target: Floats, indices: Indices, values: Floats) -> None:
    for j in range(values.size):
        target[indices[j]] += values[j]


@dataclass(slots=True)
class Message:
    values: Floats
    indices: Indices | None = None  # Ascending and in range. None: the vector is dense.
    encoding: Encoding = DENSE
    overwrite: bool = False  # A dense vector that replaces its target instead of being added to it.
    statistics: Floats | None = None  # A model's running statistics, which travel exactly, after the vector.

    @property
    def floats(self) -> Floats:
        """The floating-point numbers that travel. Scaling them scales the vector."""
        return self.values

    def carrying(self, floats: Floats) -> "Message":
        """The same message with other numbers in the place of `floats`."""
        return Message(floats, self.indices, self.encoding, self.overwrite)

    def apply(self, target: Floats, base: Floats | None = None) -> None:
        """Set `target` to this vector if it overwrites, else to `base` (by default `target`) plus it."""
        if self.overwrite:
            target[:] = self.values
            return
        if base is not None and base is not target:
            target[:] = base
        if self.indices is None:
            target += self.values
        else:
            _scatter_add(target, self.indices, self.values)

    def dense(self, size: int) -> Floats:
        """The whole vector, which must not be changed."""
        if self.indices is None:
            return self.values
        vector = np.zeros(size, self.values.dtype)
        self.apply(vector)
        return vector

    def taken_from(self, vector: Floats) -> Floats:
        return vector - self.dense(vector.size)

    def check(self, base: Floats) -> None:
        """Refuse a message that would leave anything but finite values when applied to `base`."""
        if _is_finite(self.values, None if self.overwrite else base, self.indices):
            return
        if _is_finite(self.values, None, None):
            raise ProtocolError("its row would overflow", "overflow")
        raise ProtocolError("NaN or Inf values", "not_finite")


class Packed(Message):
    """A message whose values are not what travels. They are what its own bytes decode to."""

    __slots__ = ("_floats", "_repack", "data")

    def __init__(self, decoded: Message, data: bytes, floats: Floats, repack: Callable[[Floats], "Packed"]):
        super().__init__(decoded.values, decoded.indices, decoded.encoding)
        self.data = data
        self._floats = floats
        self._repack = repack

    @property
    def floats(self) -> Floats:
        return self._floats

    def carrying(self, floats: Floats) -> Message:
        return self._repack(floats)


def read_values(data: Buffer, count: int, dtype: DType) -> Floats:
    """A read-only view of `data`, which must hold exactly `count` values."""
    if len(data) != count * dtype.itemsize:
        raise ProtocolError(f"{len(data)} bytes of values instead of {count * dtype.itemsize}")
    return np.frombuffer(data, dtype)
