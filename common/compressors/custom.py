"""A user's own compressor: a class with `encode(vector, rng)` and `decode(data, size, rng)`.

Both get a generator in the same state. It has `omega(size)` if it is unbiased, and otherwise `alpha(size)`.
"""

from functools import cached_property
from typing import Any, Self

from pydantic import model_validator

from byzwire.common import plugins
from byzwire.common.arrays import Buffer, DType, Floats
from byzwire.common.component import Plugin
from byzwire.common.compressors.base import Compressor
from byzwire.common.errors import InputError, ProtocolError, RunError
from byzwire.common.streams import generator
from byzwire.common.wire.message import Message
from byzwire.proto.byzwire_pb2 import CUSTOM


class CustomCompressor(Plugin, Compressor):
    ARGUMENTS = ""
    ENCODING = CUSTOM
    RANDOM = True

    @cached_property
    def _own(self) -> Any:
        with plugins.blaming(self.name, InputError):
            return self.target(**self.options)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not all(
            hasattr(self._own, name) for name in ("encode", "decode", "omega" if self.unbiased else "alpha")
        ):
            raise ValueError(f"{self.title} needs the methods encode, decode, and omega or alpha")
        return self

    @property
    def unbiased(self) -> bool:
        return hasattr(self._own, "omega")

    def alpha(self, size: int) -> float:
        with plugins.blaming(self.name, InputError):
            alpha = float(1 / (1 + self._own.omega(size)) if self.unbiased else self._own.alpha(size))
            if not 0 < alpha <= 1:
                raise ValueError("omega must be at least 0, and alpha above 0 and at most 1")
        return alpha

    def contract(self, vector: Floats, key: int) -> Message:
        return self.estimate(vector * self.alpha(vector.size) if self.unbiased else vector, key)

    def estimate(self, vector: Floats, key: int) -> Message:
        def write(values: Floats) -> bytes:
            with plugins.blaming(self.name):
                data = bytes(self._own.encode(values.copy(), generator(key)))
                if len(data) > self.longest(values.size, values.dtype):
                    raise ValueError("the code is longer than twice the vector, plus 1 kB")
            return data

        try:
            return self.packed(vector, write, vector, key)
        except ProtocolError as error:
            raise RunError(f"{self.title} cannot decode what it encoded: {error}") from None

    def decode(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        with plugins.blaming(self.name, ProtocolError):
            return Message(
                plugins.as_vector(self._own.decode(bytes(data), size, generator(key)), size, dtype),
                None,
                CUSTOM,
            )

    def longest(self, size: int, dtype: DType) -> int:
        return 2 * size * dtype.itemsize + 1000
