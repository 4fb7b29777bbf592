"""Rand-K: K coordinates drawn without replacement. Both ends derive them, so only the values travel."""

from byzwire.common.arrays import Buffer, DType, Floats
from byzwire.common.compressors.base import Sparsifier
from byzwire.common.streams import subset
from byzwire.common.wire.message import Message, read_values
from byzwire.proto.byzwire_pb2 import RAND_K


class RandK(Sparsifier):
    ENCODING = RAND_K
    UNBIASED = True
    RANDOM = True

    name: str = "rand-k"

    def contract(self, vector: Floats, key: int) -> Message:
        indices = subset(key, vector.size, self.k)
        return Message(vector[indices], indices, RAND_K)

    def decode(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        return Message(read_values(data, self.k, dtype), subset(key, size, self.k), RAND_K)
