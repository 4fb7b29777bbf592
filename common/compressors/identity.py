"""No compression."""

from byzwire.common.arrays import Buffer, DType, Floats
from byzwire.common.compressors.base import Compressor
from byzwire.common.wire.message import Message, read_values
from byzwire.proto.byzwire_pb2 import DENSE


class Identity(Compressor):
    ENCODING = DENSE
    UNBIASED = True

    name: str = "identity"

    def alpha(self, size: int) -> float:
        return 1.0

    def contract(self, vector: Floats, key: int) -> Message:
        return Message(vector)

    def decode(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        return Message(read_values(data, size, dtype))
