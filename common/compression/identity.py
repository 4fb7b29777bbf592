"""No compression."""

from byzwire.common.compression.base import BaseCompressor
from byzwire.common.compression.message import Message, read_values
from byzwire.common.numerics import Buffer, DType, Floats
from byzwire.proto.byzwire_pb2 import DENSE


class Identity(BaseCompressor):
    ENCODING = DENSE
    UNBIASED = True

    name: str = "identity"

    def alpha(self, size: int) -> float:
        return 1.0

    def contract(self, vector: Floats, key: int) -> Message:
        return Message(vector)

    def from_bytes(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        return Message(read_values(data, size, dtype))
