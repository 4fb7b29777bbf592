import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays

from byzwire.common.compression import COMPRESSORS, rice
from byzwire.common.compression.top_k import largest
from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Purpose, Streams
from support import twins

DTYPES = st.sampled_from([np.float32, np.float64])
VECTORS = DTYPES.flatmap(
    lambda dtype: arrays(dtype, st.integers(1, 200), elements=st.floats(-(2.0**40), 2.0**40, width=32))
)
KEYS = [Streams(b"test").key(Purpose.UPLINK, 0, n) for n in range(6000)]


def compressor(name, k):
    return COMPRESSORS.parse({"name": name, "k": k} if name in ("rand-k", "top-k", "gspar") else name)


def dense(message, like):
    out = np.zeros_like(like)
    message.apply(out)
    return out


@pytest.mark.parametrize(("name", "k"), [("rand-k", 1), ("rand-k", 5), ("rand-k", 12), ("identity", 12)])
def test_estimates_are_unbiased_with_variance_omega(name, k):
    vector, q = np.random.default_rng(0).normal(size=12), compressor(name, k)
    errors = np.array([dense(q.estimate(vector, key), vector) - vector for key in KEYS])
    omega = 12 / k - 1
    assert (abs(errors.mean(axis=0)) <= 4 * abs(vector) * math.sqrt(omega / len(KEYS))).all()
    assert np.square(errors).sum(axis=1).mean() == pytest.approx(omega * vector @ vector, rel=0.06)


def test_rand_k_contracts_in_expectation():
    vector, q = np.random.default_rng(0).normal(size=12), compressor("rand-k", 3)
    errors = [np.square(dense(q.contract(vector, key), vector) - vector).sum() for key in KEYS]
    assert np.mean(errors) == pytest.approx(0.75 * vector @ vector, rel=0.02)


@given(VECTORS, st.data())
def test_top_k_keeps_the_largest_and_contracts(vector, data):
    k = data.draw(st.integers(1, vector.size))
    message = compressor("top-k", k).contract(vector, 0)
    np.testing.assert_array_equal(message.indices, twins.top_k(vector, k))
    left, whole = (np.square(v, dtype=float).sum() for v in (vector - dense(message, vector), vector))
    assert left <= (1 - k / vector.size) * whole * (1 + 1e-12)


def long_vectors():
    rng, size = np.random.default_rng(0), 70_001
    noise = rng.normal(size=size)
    sampled = np.isin(np.arange(size), np.arange(size >> 7) * 2654435761 % size)
    yield "noise", noise
    yield "zeros", np.zeros(size)
    yield "all tied", np.where(noise > 0, 2.0, -2.0)
    yield "few levels", noise.round()
    yield "mostly zero", noise * (rng.random(size) < 0.004)
    yield "ascending", np.arange(size, dtype=float)
    yield "periodic", noise + 50 * (np.arange(size) % 128 == 0)
    yield "sample too high", noise + 100 * sampled
    yield "sample too low", noise * ~sampled
    yield "extremes", np.concatenate([noise[4:] * 1e-42, [np.inf, -np.inf, 3e38, -0.0]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("vector", [pytest.param(vector, id=name) for name, vector in long_vectors()])
def test_top_k_is_exact_however_the_sample_misleads(vector, dtype):
    vector = vector.astype(dtype)
    for k in (1, 700, 35_000, vector.size):
        np.testing.assert_array_equal(largest(vector, k), twins.top_k(vector, k))


@given(st.sampled_from(list(COMPRESSORS.members)), VECTORS, st.data())
def test_decoding_gives_back_the_same_bits(name, vector, data):
    q = compressor(name, data.draw(st.integers(1, vector.size)))
    sent = q.contract(vector, KEYS[0])
    encoded = bytes(q.to_bytes(sent, vector.size))
    assert len(encoded) <= q.longest(vector.size, vector.dtype)
    received = q.from_bytes(encoded, vector.size, vector.dtype, KEYS[0])
    assert dense(received, vector).tobytes() == dense(sent, vector).tobytes()
    negated = q.from_bytes(
        q.to_bytes(sent.carrying(-sent.floats), vector.size), vector.size, vector.dtype, KEYS[0]
    )
    np.testing.assert_array_equal(dense(negated, vector), -dense(sent, vector))
    for damaged in (encoded[:-1], encoded + b"\0", b""):
        with pytest.raises(ProtocolError):
            q.from_bytes(damaged, vector.size, vector.dtype, KEYS[0])


@given(st.sampled_from([1, 2, 68, 1000, 10**6, 10**9]), st.data())
def test_the_index_code_follows_the_specification(size, data):
    indices = np.array(sorted(data.draw(st.sets(st.integers(0, size - 1), min_size=1))))
    code = rice.encode(indices, size)
    assert code == twins.rice(indices, size)
    np.testing.assert_array_equal(rice.decode(code, size, indices.size), indices)


def test_golden_index_code():
    assert rice.encode(np.array([3, 4, 20, 67]), 68).hex() == "c3bd20"


def test_the_longest_index_code_is_close_to_the_entropy():
    for size in (2, 68, 650, 10**4, 10**6, 10**9):
        for count in {max(1, int(share * size)) for share in np.geomspace(1e-9, 0.5, 2000)}:
            entropy = (
                math.lgamma(size + 1) - math.lgamma(count + 1) - math.lgamma(size - count + 1)
            ) / math.log(2)
            assert rice.longest(size, count) <= 1.12 * entropy / 8 + 2


@pytest.mark.parametrize("indices", [[2, 2], [3, 1], [-1, 4], [0, 10], [9, 9, 9]])
def test_indices_out_of_order_or_range_are_not_encoded(indices):
    with pytest.raises(ValueError, match="ascend"):
        rice.encode(np.array(indices), 10)


def test_an_index_past_the_end_is_not_decoded():
    with pytest.raises(ProtocolError):
        rice.decode(twins.rice([3, 68], 68), 68, 2)
