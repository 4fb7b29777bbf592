"""What a compressor is."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

from pydantic import model_validator

from byzwire.common.components import BadKeyError, Component, State, derived, setting
from byzwire.common.compression.message import Message, Packed
from byzwire.common.errors import InputError
from byzwire.common.numerics import Buffer, DType, Floats
from byzwire.proto.byzwire_pb2 import Encoding

DEFAULT_RATIO = 0.1


class BaseCompressor(Component):
    """Turns a vector into a Message and that into bytes. `key` names the stream that both ends share."""

    ENCODING: ClassVar[Encoding]
    UNBIASED: ClassVar[bool] = False
    RANDOM: ClassVar[bool] = False

    name: str

    @property
    def unbiased(self) -> bool:
        return self.UNBIASED

    def resolve(self, size: int, key: str) -> Self:
        """Fill in the defaults for vectors of `size` values. `key` is this setting's path, for errors."""
        return self

    def for_tensors(self, sizes: Sequence[int]) -> Self:
        """The compressor of vectors in which tensors of these sizes lie end to end."""
        return self

    def remembering(self, state: State) -> Self:
        """The compressor of one sender, if it has anything to keep between rounds."""
        return self

    @abstractmethod
    def alpha(self, size: int) -> float:
        """E|contract(v) - v|^2 <= (1 - alpha)|v|^2. For an unbiased compressor, alpha = 1/(1 + omega)."""

    @abstractmethod
    def contract(self, vector: Floats, key: int) -> Message:
        """The contractive form. The caller may change `vector` afterwards."""

    def estimate(self, vector: Floats, key: int) -> Message:
        """The unbiased form, which only an unbiased compressor has."""
        return self.contract(vector, key)

    def drain(self, error: Floats, key: int) -> Message:
        """The contractive form, which is also taken from `error`."""
        message = self.contract(error, key)
        error -= message.dense(error.size)
        return message

    def to_bytes(self, message: Message, size: int) -> Buffer:
        return message.data if isinstance(message, Packed) else message.values.tobytes()

    @abstractmethod
    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        """The inverse of `to_bytes`. Raises ProtocolError on bytes that `to_bytes` cannot have written."""

    def longest(self, size: int, dtype: DType) -> int:
        """A bound on the length of `to_bytes`'s result."""
        return size * dtype.itemsize

    def packed(self, floats: Floats, write: Callable[[Floats], bytes], like: Floats, key: int) -> Packed:
        """The message with the bytes write(floats), for a vector of the size and type of `like`.

        The sender decodes its own bytes, so it cannot differ from the receiver.
        """
        data = write(floats)
        decoded = self.from_bytes(data, like.size, like.dtype, key)
        return Packed(decoded, data, floats, lambda others: self.packed(others, write, like, key))


class Quantiser(BaseCompressor):
    """An unbiased compressor that sends a few floats, and a code that says what multiples of them to take."""

    UNBIASED = True
    RANDOM = True

    @abstractmethod
    def quantise(self, vector: Floats, key: int) -> tuple[Floats, bytes]:
        """The floats and the code of the unbiased form. The floats travel first."""

    def estimate(self, vector: Floats, key: int) -> Message:
        return self._scaled(vector, key, 1.0)

    def contract(self, vector: Floats, key: int) -> Message:
        return self._scaled(vector, key, self.alpha(vector.size))

    def _scaled(self, vector: Floats, key: int, factor: float) -> Message:
        floats, code = self.quantise(vector, key)
        return self.packed(floats * factor, lambda floats: floats.tobytes() + code, vector, key)


class Sparsifier(BaseCompressor):
    """Keeps K coordinates."""

    k: int = derived("The coordinates to keep; from `ratio`.", ge=1)
    ratio: float | None = setting(None, "Those as a share of all; 0.1 if `k` is left out too.", gt=0, le=1)

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if self.k and self.ratio:
            raise BadKeyError("ratio", "give k or ratio, not both")
        return self

    def resolve(self, size: int, key: str) -> Self:
        if self.k and self.k > size:
            raise InputError(f"{key}.k: {self.k} is more than the {size} parameters; use at most {size}")
        return self.updated(k=self.k or max(1, round((self.ratio or DEFAULT_RATIO) * size)), ratio=None)

    def alpha(self, size: int) -> float:
        return self.k / size
