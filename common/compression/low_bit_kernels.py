"""The bytes of `low-bit`, as proto/README.md specifies them: each block's scales, and then each one's codes.

A code's lowest bit is the sign, and the rest is the level of the magnitude. A block's codes lie in planes:
with s bytes to the block, value i is in byte i mod s. That lets a loop over the bytes vectorise.

The kernels check no bounds. Their callers check the bytes' length, and any bytes of that length are safe.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from byzwire.common.numerics import Array, Floats, Indices, kernel, long_kernel, reduction

BLOCK = 256
_LARGEST_SCALE = 0x7F7F  # In bfloat16.


class Blocks(NamedTuple):
    """Where the blocks of a vector lie. Each array has one more entry, for the end."""

    bits: int
    starts: Indices  # Among the values.
    offsets: Indices  # Among the bytes. The first is the length of all the scales.

    @classmethod
    def of(cls, sizes: Iterable[int], bits: int) -> Self:
        """For tensors of these sizes, end to end. No block spans two."""
        lengths = np.concatenate([np.minimum(size - np.arange(0, size, BLOCK), BLOCK) for size in sizes])
        scales = lengths.size * (4 if bits == 2 else 2)
        ends = np.cumsum(lengths), np.cumsum((lengths * bits + 7) // 8)
        return cls(bits, np.append(0, ends[0]), scales + np.append(0, ends[1]))


@kernel
def _write_scale(data: Array, place: int, value: float) -> None:
    """Round to bfloat16. A finite value stays finite."""
    word = np.uint32(np.float32(value).view(np.uint32))
    half = (np.int64(word) + 0x7FFF + ((word >> 16) & 1)) >> 16 if value == value else 0x7FC0
    if abs(value) < np.inf and half & 0x7FFF > _LARGEST_SCALE:
        half = half & 0x8000 | _LARGEST_SCALE
    data[2 * place], data[2 * place + 1] = half & 255, half >> 8


@kernel
def _scale(data: Array, place: int) -> np.float32:
    return np.uint32((np.int64(data[2 * place]) << 16) | (np.int64(data[2 * place + 1]) << 24)).view(
        np.float32
    )


@kernel
def _scales(data: Array, block: int, bits: int, like: Floats) -> tuple[Any, Any]:
    """At 2 bits, the two magnitudes. At 1, the one, twice. At more, the gap between levels, twice."""
    kind = like.dtype.type
    if bits == 2:
        return kind(_scale(data, 2 * block)), kind(_scale(data, 2 * block + 1))
    scale = kind(_scale(data, block)) / kind(max(1, (1 << (bits - 1)) - 1))
    return scale, scale


@kernel
def _value(code: Any, bits: int, low: Any, high: Any) -> Any:
    """Bits of `code` above its own are ignored."""
    if bits <= 2:
        magnitude = high if np.int32(code & 2) else low
    else:
        magnitude = low * np.float32(np.int32((code & ((1 << bits) - 1)) >> 1))
    return -magnitude if np.int32(code & 1) else magnitude


@kernel
def _decode_planes(data: Array, offset: int, bits: int, low: Any, high: Any, out: Floats, at: int) -> None:
    stride = BLOCK * bits // 8
    for j in range(stride):
        byte = data[np.uint64(offset + j)]
        for plane in range(8 // bits):
            out[np.uint64(at + plane * stride + j)] = _value(byte >> (plane * bits), bits, low, high)


@kernel
def _decode(data: Array, blocks: Blocks, first: int, end: int, out: Floats) -> None:
    bits, starts, offsets = blocks
    block = int(np.searchsorted(starts, first, side="right")) - 1
    while starts[block] < end:
        start, stop, offset = starts[block], starts[block + 1], offsets[block]
        low, high = _scales(data, block, bits, out)
        if stop - start < BLOCK or start < first or stop > end:
            stride = offsets[block + 1] - offset
            for plane in range(8 // bits):
                at = start + plane * stride
                for j in range(max(0, first - at), min(stride, min(stop, end) - at)):
                    code = data[np.uint64(offset + j)] >> (plane * bits)
                    out[np.uint64(at + j - first)] = _value(code, bits, low, high)
        elif bits == 1:  # Each call has its own constant, by which the compiler unrolls it.
            _decode_planes(data, offset, 1, low, high, out, start - first)
        elif bits == 2:
            _decode_planes(data, offset, 2, low, high, out, start - first)
        elif bits == 4:
            _decode_planes(data, offset, 4, low, high, out, start - first)
        else:
            _decode_planes(data, offset, 8, low, high, out, start - first)
        block += 1


@long_kernel
def decode(messages: Array, sources: Indices, blocks: Blocks, first: int, end: int, out: Floats) -> None:
    """Values `first` to `end` of the rows `sources` of `messages`, at the start of the same rows of `out`."""
    for source in sources:
        _decode(messages[source], blocks, first, end, out[source])


@long_kernel
def add(data: Array, blocks: Blocks, span: tuple[int, int], sign: float, target: Floats) -> None:
    """Add `sign` times the values of that span of blocks to their places in `target`."""
    values, factor = np.empty(16 * BLOCK, target.dtype), target.dtype.type(sign)
    for block in range(span[0], span[1], 16):
        first, end = blocks.starts[block], blocks.starts[min(block + 16, span[1])]
        _decode(data, blocks, first, end, values)
        for j in range(end - first):
            target[np.uint64(first + j)] += factor * values[j]


@reduction
def _total(vector: Floats, start: int, size: int) -> Any:
    """The sum of the magnitudes, over BLOCK so that it cannot overflow."""
    total, share = vector.dtype.type(0), vector.dtype.type(0.5 / BLOCK)
    for j in range(size):
        total += _share_of(vector[np.uint64(start + j)], share)
    return 2 * np.float64(total)


@kernel
def _share_of(value: Any, share: Any) -> Any:
    """Apart from the sums, so that their regrouping cannot move the factor outside."""
    return share * abs(value)


@reduction
def _total_above(vector: Floats, start: int, size: int, limit: Any) -> tuple[Any, Any]:
    """The same for those above `limit`, and their count."""
    kind = vector.dtype.type
    total, count, share = kind(0), kind(0), kind(0.5 / BLOCK)
    for j in range(size):
        value = vector[np.uint64(start + j)]
        is_above = kind(abs(value) > limit)
        total += is_above * _share_of(value, share)
        count += is_above
    return 2 * np.float64(total), count


@kernel
def _find_levels(
    vector: Floats, start: int, size: int, bits: int, data: Array, block: int, codes: Array
) -> None:
    """Write the block's scales, and leave each value's code in `codes`."""
    kind, top = vector.dtype.type, (1 << (bits - 1)) - 1
    total = _total(vector, start, size)
    mean = total * BLOCK / size
    limit, gain = kind(np.inf), kind(0)
    if bits == 1:
        _write_scale(data, block, mean)
    elif bits == 2:
        limit = kind(mean)
        above, count = _total_above(vector, start, size, limit)
        _write_scale(data, 2 * block, abs(total - above) * (BLOCK / max(1.0, size - count)))
        _write_scale(data, 2 * block + 1, above * (BLOCK / max(1.0, count)))
    else:
        largest = kind(0)
        for j in range(size):
            largest = max(largest, abs(vector[np.uint64(start + j)]))
        _write_scale(data, block, float(largest) if mean == mean else mean)
        gain = kind(top / _scale(data, block)) if 1e-35 < _scale(data, block) < np.inf else gain
    if bits <= 2:
        for j in range(size):
            value = vector[np.uint64(start + j)]
            codes[j] = (value < 0) | ((abs(value) > limit) << 1)
    else:
        for j in range(size):
            value = vector[np.uint64(start + j)]
            level = np.int32(min(abs(value) * gain + kind(0.5), kind(top))) if gain else np.int32(0)
            codes[j] = (value < 0) | (level << 1)


@long_kernel
def encode(vector: Floats, blocks: Blocks, span: tuple[int, int], data: Array) -> None:
    """Write the bytes of that span of blocks. A block that is not finite gets a scale that is not."""
    bits, starts, offsets = blocks
    codes = np.zeros(BLOCK, np.uint8)
    words, packed = codes.view(np.uint64), np.empty(BLOCK // 8, np.uint64)
    packed_bytes = packed.view(np.uint8)
    for block in range(span[0], span[1]):
        size, offset = starts[block + 1] - starts[block], offsets[block]
        stride = offsets[block + 1] - offset
        _find_levels(vector, starts[block], size, bits, data, block, codes)
        if size == BLOCK:  # Eight bytes at a time, since no code is shifted out of its own.
            for j in range(stride >> 3):
                word = np.uint64(0)
                for plane in range(8 // bits):
                    word |= words[np.uint64(plane * (stride >> 3) + j)] << np.uint64(plane * bits)
                packed[j] = word
        else:
            packed[:] = 0
            for j in range(size):
                packed_bytes[j % stride] |= codes[j] << (j // stride * bits)
        for j in range(stride):
            data[np.uint64(offset + j)] = packed_bytes[j]


@long_kernel
def drain(vector: Floats, blocks: Blocks, span: tuple[int, int], data: Array) -> None:
    """Encode, and take the result from `vector` while that is still in the cache."""
    for block in range(span[0], span[1], 16):
        part = block, min(block + 16, span[1])
        encode(vector, blocks, part, data)
        add(data, blocks, part, -1.0, vector)
