"""Natural compression (Horváth et al. 2019): round at random to a neighbouring power of two.

Only the sign and the exponent travel. The chance of rounding up is the mantissa itself, so adding random
bits to the mantissa and dropping it does the rounding.
"""

import numpy as np

from byzwire.common.arrays import Array, Buffer, DType, Floats
from byzwire.common.compressors.base import Quantiser
from byzwire.common.jit import kernel
from byzwire.common.streams import words
from byzwire.common.wire import bits
from byzwire.common.wire.message import Message, read_values
from byzwire.proto.byzwire_pb2 import NATURAL


@kernel
def _round(floats: Array, noise: Array, mantissa: int, codes: bits.Codes) -> None:
    """`floats` are seen as unsigned integers. The largest power of two is not rounded up, to Inf."""
    kind = floats.dtype.type
    low, exponents = kind((1 << mantissa) - 1), kind((1 << (8 * floats.itemsize - 1 - mantissa)) - 1)
    for j in range(floats.size):
        head = kind(floats[j] >> kind(mantissa))
        up = kind(kind(kind(floats[j] & low) + kind(noise[j] & low)) >> kind(mantissa))
        codes[j] = head + up if kind(head & exponents) < kind(exponents - kind(1)) else head


class Natural(Quantiser):
    ENCODING = NATURAL

    name: str = "natural"

    def alpha(self, size: int) -> float:
        return 8 / 9

    def quantise(self, vector: Floats, key: int) -> tuple[Floats, bytes]:
        info, kind = np.finfo(vector.dtype), f"u{vector.itemsize}"
        codes, noise = np.empty(vector.size, np.uint16), words(key, -(-vector.nbytes // 8)).view(kind)
        _round(vector.view(kind), noise, info.nmant, codes)
        return np.ones(1, vector.dtype), bits.pack(codes, info.nexp + 1)

    def decode(self, data: Buffer, size: int, dtype: DType, key: int) -> Message:
        info, scale = np.finfo(dtype), read_values(data[: dtype.itemsize], 1, dtype)
        powers = bits.unpack(memoryview(data)[dtype.itemsize :], size, info.nexp + 1).astype(
            f"u{dtype.itemsize}"
        )
        powers <<= info.nmant
        values = powers.view(dtype)
        with np.errstate(all="ignore"):  # What is not finite is refused later.
            values *= scale[0]
        return Message(values, encoding=NATURAL)

    def longest(self, size: int, dtype: DType) -> int:
        return dtype.itemsize + bits.length(size, np.finfo(dtype).nexp + 1)
