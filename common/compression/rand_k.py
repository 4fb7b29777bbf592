"""Rand-K: K coordinates drawn without replacement. Both ends derive them, so only the values travel."""

from byzwire.common.compression.base import Sparsifier
from byzwire.common.compression.message import Message, read_values
from byzwire.common.numerics import Buffer, DType, Floats
from byzwire.common.numerics.draws import subset
from byzwire.proto.byzwire_pb2 import RAND_K


class RandK(Sparsifier):
    ENCODING = RAND_K
    UNBIASED = True
    RANDOM = True

    name: str = "rand-k"

    def contract(self, vector: Floats, key: int) -> Message:
        indices = subset(key, vector.size, self.k)
        return Message(vector[indices], indices, RAND_K)

    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        return Message(read_values(data, self.k, dtype), subset(key, size, self.k), RAND_K)
