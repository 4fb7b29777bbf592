"""`low-bit` against a slow transcription of proto/README.md, and the rules on its packed rows."""

import ml_dtypes
import numpy as np
import pytest

from byzwire.common.aggregation import AGGREGATORS
from byzwire.common.aggregation.base import BaseRule
from byzwire.common.aggregation.chain import Chain
from byzwire.common.compression import low_bit
from byzwire.common.compression.low_bit import LowBit, LowBitRows
from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Streams

pytestmark = pytest.mark.lowest

SIZES = [1, 700, 0, 256, 13, 5000]
SIZE = sum(SIZES)
FLOAT32 = np.dtype(np.float32)
BITS = pytest.mark.parametrize("bits", [1, 2, 4, 8])


def blocks_of(vector):
    tensors = np.split(vector, np.cumsum(SIZES)[:-1])
    return [tensor[start : start + 256] for tensor in tensors for start in range(0, tensor.size, 256)]


def decoded(data, bits):
    lengths, each = [block.size for block in blocks_of(np.empty(SIZE))], 2 if bits == 2 else 1
    at, values = 2 * each * len(lengths), []
    scales = np.frombuffer(data[:at], ml_dtypes.bfloat16).astype(np.float32).reshape(-1, each)
    for length, own in zip(lengths, scales, strict=True):
        stride, places = -(-length * bits // 8), np.arange(length)
        codes = np.frombuffer(data, np.uint8)[at + places % stride] >> (places // stride * bits) & (
            2**bits - 1
        )
        magnitudes = own[codes >> 1] if bits <= 2 else own[0] / (2 ** (bits - 1) - 1) * np.float32(codes >> 1)
        values.append(np.where(codes & 1, -magnitudes, magnitudes))
        at += stride
    assert at == len(data)
    return np.concatenate(values)


def nearest(block, bits):
    magnitudes, top = np.abs(block), 2 ** (bits - 1) - 1
    if bits > 2:
        return np.round(block / (magnitudes.max() or 1) * top) * magnitudes.max() / top
    above = magnitudes > magnitudes.mean() if bits == 2 else np.zeros(block.size, bool)
    return np.where(block < 0, -1, 1) * np.array([magnitudes[above == one].mean() for one in above])


def varied(seed=0):
    rng = np.random.default_rng(seed)
    scales = np.repeat(10.0 ** rng.integers(-6, 3, len(SIZES)), SIZES)
    vector = (scales * rng.normal(size=SIZE)).astype(np.float32)
    vector[701:957] = 0
    return vector


@BITS
def test_the_bytes_and_the_values_are_those_of_the_specification(bits):
    compressor, vector = LowBit(bits=bits).for_tensors(SIZES), varied()
    message = compressor.contract(vector, 0)
    data = bytes(compressor.to_bytes(message, SIZE))
    np.testing.assert_array_equal(message.values, decoded(data, bits))
    np.testing.assert_array_equal(message.values, compressor.from_bytes(data, SIZE, FLOAT32, 0).values)
    for block, sent in zip(blocks_of(vector), blocks_of(message.values), strict=True):
        # A scale in bfloat16 may move a value to the next level.
        slack = np.abs(block).max() * (2**-8 + (bits > 2) / (2 ** (bits - 1) - 0.9))
        assert np.abs(sent - nearest(block, bits)).max() <= slack
        assert (
            np.square(sent - block).sum() <= 1.5 * (1 - compressor.alpha(SIZE)) * (block @ block)
            or block.size < 99
        )
    error = vector.copy()
    assert bytes(compressor.drain(error, 0).data) == data
    np.testing.assert_array_equal(error, vector - message.values)


@BITS
def test_any_bytes_of_the_right_length_decode_to_finite_values_or_are_refused(bits):
    compressor, rng = LowBit(bits=bits).for_tensors(SIZES), np.random.default_rng(0)
    length, refused = compressor.longest(SIZE, FLOAT32), 0
    for _ in range(60):
        try:
            values = compressor.from_bytes(data := rng.bytes(length), SIZE, FLOAT32, 0).values
        except ProtocolError:
            refused += 1
        else:
            assert np.isfinite(values).all()
            np.testing.assert_array_equal(values, decoded(data, bits))
    assert 0 < refused < 30
    for wrong in (0, length - 1, length + 1):
        with pytest.raises(ProtocolError, match="bytes of low-bit"):
            compressor.from_bytes(bytes(wrong), SIZE, FLOAT32, 0)


@BITS
def test_huge_values_stay_finite_and_others_are_not_hidden(bits):
    compressor, largest = LowBit(bits=bits), np.finfo(np.float32).max
    for value in (largest, 1e-44):
        vector = np.full(300, -value, np.float32)
        np.testing.assert_allclose(compressor.contract(vector, 0).values, vector, 0.01, 1e-38)
    for value in (np.nan, np.inf):
        vector[280] = value
        with pytest.raises(ProtocolError, match="NaN or Inf"):
            compressor.from_bytes(bytes(compressor.contract(vector, 0).data), 300, FLOAT32, 0)


@pytest.mark.parametrize("name", AGGREGATORS.members)
def test_a_chain_on_packed_rows_equals_it_on_their_values(name, monkeypatch):
    monkeypatch.setattr(low_bit, "_WINDOW_VALUES", 10_000)  # Windows that cut blocks in two.
    compressor, present = LowBit().for_tensors(SIZES), np.array([0, 1, 2, 4, 5, 6, 7, 8])
    vectors = [varied() + np.roll(varied(), worker) for worker in range(8)] + [
        np.full(SIZE, 3e38, np.float32)
    ]
    messages, packed = (
        [compressor.contract(v, 0) for v in vectors],
        LowBitRows(9, compressor.blocks(SIZE), FLOAT32),
    )
    for worker, message in enumerate(messages):
        packed.put(worker, message)
    parts = [AGGREGATORS.parse(name)]
    parts += [] if isinstance(parts[0], BaseRule) else [AGGREGATORS.parse("median")]
    dense = np.array([message.values for message in messages])
    ours, expected = (Chain(parts)(rows, present, 1, Streams(b""), 0) for rows in (packed, dense))
    np.testing.assert_allclose(ours, expected, 1e-5, 1e-6 * np.abs(expected).max())
