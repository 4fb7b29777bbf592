"""Users' own compressors."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from byzwire.common.components import State, UserFunction, as_vector, blaming, user_code
from byzwire.common.compression.base import BaseCompressor
from byzwire.common.compression.message import Message
from byzwire.common.errors import InputError, ProtocolError, RunError
from byzwire.common.numerics import Buffer, DType, Floats, generator
from byzwire.proto.byzwire_pb2 import CUSTOM


class Compressor(BaseCompressor):
    """The base of a user's compressor. Define `encode`, `decode`, and `omega` or `alpha`."""

    ENCODING = CUSTOM
    RANDOM = True

    @abstractmethod
    def encode(self, vector: Floats, rng: np.random.Generator, state: State) -> bytes:
        """The bytes that travel. `state` is the sender's own; leave that argument out if it needs none."""

    @abstractmethod
    def decode(self, data: bytes, size: int, rng: np.random.Generator) -> ArrayLike:
        """The vector, from untrusted bytes. `rng` starts as it did in `encode`."""

    def omega(self, size: int) -> float:
        """The variance, as a multiple of the vector's squared norm."""
        raise NotImplementedError("define omega(size) if it is unbiased, and otherwise alpha(size)")

    def alpha(self, size: int) -> float:
        return 1 / (1 + self.omega(size))

    @property
    def unbiased(self) -> bool:
        return type(self).omega is not Compressor.omega

    def resolve(self, size: int, key: str) -> Self:
        with blaming(self.name, InputError):
            if not 0 < self.alpha(size) <= 1:
                raise ValueError("omega must be at least 0, and alpha above 0 and at most 1")
        return self

    def remembering(self, state: State) -> Self:
        bound = self.model_copy()
        vars(bound)["_memory"] = [state] if user_code.takes(self.encode, "state") else []
        return bound

    def contract(self, vector: Floats, key: int) -> Message:
        return self.estimate(vector * float(self.alpha(vector.size)) if self.unbiased else vector, key)

    def estimate(self, vector: Floats, key: int) -> Message:
        def write(values: Floats) -> bytes:
            with blaming(self.name):
                data = bytes(self.encode(values.copy(), generator(key), *vars(self)["_memory"]))
                if len(data) > self.longest(values.size, values.dtype):
                    raise ValueError("the code is longer than twice the vector, plus 1 kB")
            return data

        try:
            return self.packed(vector.copy(), write, vector, key)
        except ProtocolError as error:
            raise RunError(f"{self.title} cannot decode what it encoded: {error}") from None

    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        with blaming(self.name, ProtocolError):
            values = as_vector(self.decode(bytes(data), size, generator(key)), size, dtype)
            return Message(values, None, CUSTOM)

    def longest(self, size: int, dtype: DType) -> int:
        return 2 * size * dtype.itemsize + 1000


class FunctionCompressor(UserFunction, Compressor):
    """A function or a plain class that gives an object with those methods."""

    @cached_property
    def _made(self) -> Any:
        with blaming(self.name, InputError):
            made = self.call()
        if not all(hasattr(made, name) for name in ("encode", "decode")):
            raise InputError(f"{self.title} needs the methods encode, decode, and omega or alpha")
        return made

    @property
    def unbiased(self) -> bool:
        return hasattr(self._made, "omega")

    def alpha(self, size: int) -> float:
        return float(1 / (1 + self._made.omega(size)) if self.unbiased else self._made.alpha(size))

    def encode(self, vector: Floats, rng: np.random.Generator, *_: State) -> Any:
        return self._made.encode(vector, rng)

    def decode(self, data: bytes, size: int, rng: np.random.Generator) -> Any:
        return self._made.decode(data, size, rng)
