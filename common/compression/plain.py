"""The compressors whose message is just some of the values."""

from byzwire.common.compression.base import BaseCompressor, Sparsifier
from byzwire.common.compression.message import Message, read_values
from byzwire.common.numerics import Buffer, DType, Floats, subset
from byzwire.proto.byzwire_pb2 import DENSE, RAND_K


class Identity(BaseCompressor):
    ENCODING = DENSE
    UNBIASED = True

    name: str = "identity"

    def alpha(self, size: int) -> float:
        return 1.0

    def contract(self, vector: Floats, key: int) -> Message:
        return Message(vector.copy())

    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        return Message(read_values(data, size, dtype))


class RandK(Sparsifier):
    """K coordinates drawn without replacement. Both ends derive them, so only the values travel."""

    ENCODING = RAND_K
    UNBIASED = True
    RANDOM = True

    name: str = "rand-k"

    def contract(self, vector: Floats, key: int) -> Message:
        indices = subset(key, vector.size, self.k)
        return Message(vector[indices], indices, RAND_K)

    def estimate(self, vector: Floats, key: int) -> Message:
        message = self.contract(vector, key)
        message.values *= 1 / (self.k / vector.size)
        return message

    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        return Message(read_values(data, self.k, dtype), subset(key, size, self.k), RAND_K)
