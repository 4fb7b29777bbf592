"""Compressors. Each owns its bytes on the wire."""

from byzwire.common.component import Table
from byzwire.common.compressors.base import Compressor
from byzwire.common.compressors.custom import CustomCompressor
from byzwire.common.compressors.gspar import GSpar
from byzwire.common.compressors.identity import Identity
from byzwire.common.compressors.natural import Natural
from byzwire.common.compressors.qsgd import Qsgd
from byzwire.common.compressors.rand_k import RandK
from byzwire.common.compressors.sign import Sign
from byzwire.common.compressors.top_k import TopK

COMPRESSORS: Table[Compressor] = Table(
    "compressor", Identity, RandK, TopK, Qsgd, Natural, Sign, GSpar, custom=CustomCompressor
)
