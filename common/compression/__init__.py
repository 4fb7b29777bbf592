"""Compressors. Each owns its bytes on the wire."""

from byzwire.common.components import Registry
from byzwire.common.compression.base import BaseCompressor
from byzwire.common.compression.custom import Compressor, FunctionCompressor
from byzwire.common.compression.gspar import GSpar
from byzwire.common.compression.low_bit import LowBit
from byzwire.common.compression.natural import Natural
from byzwire.common.compression.plain import Identity, RandK
from byzwire.common.compression.qsgd import Qsgd
from byzwire.common.compression.sign import Sign
from byzwire.common.compression.top_k import TopK

COMPRESSORS: Registry[BaseCompressor] = Registry(
    "compressor",
    *(Identity, LowBit, RandK, TopK, Qsgd, Natural, Sign, GSpar),
    custom=(Compressor, FunctionCompressor),
)
