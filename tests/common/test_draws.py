import numpy as np
import pytest
from hypothesis import given, strategies as st

from byzwire.common.numerics import Purpose, Streams, draws
from support import twins

pytestmark = pytest.mark.lowest


def test_splitmix64_matches_its_published_outputs():
    assert [twins.word(1234567, n) for n in range(2)] == [6457827717110365317, 3203168211198807973]


def test_golden_vectors_of_the_protocol():
    key = Streams.from_seed(1).key(Purpose.UPLINK, 2, 3)
    assert key % 2**64 == 0x60CFE81AE8B53954
    assert draws.subset(key, 68, 6).tolist() == [7, 37, 48, 49, 54, 64]
    assert draws.permutation(key, 5).tolist() == [3, 1, 2, 4, 0]


@given(st.integers(0, 2**63 - 1), st.integers(0, 4095), st.integers(0, 10**9), st.integers(1, 300), st.data())
def test_draws_follow_the_specification(seed, worker, round, size, data):
    key = Streams.from_seed(seed).key(Purpose.MINIBATCH, worker, round)
    expected = twins.key(seed, twins.MINIBATCH, worker, round)
    count = data.draw(st.integers(0, size))
    assert draws.subset(key, size, count).tolist() == twins.subset(expected, size, count)
    np.testing.assert_array_equal(draws.uniform(key, 5), twins.uniform(expected, 5))


def test_every_subset_is_equally_likely():
    drawn = [tuple(draws.subset(Streams(b"s").key(Purpose.UPLINK, 0, n), 5, 2)) for n in range(10_000)]
    _, counts = np.unique(drawn, axis=0, return_counts=True)
    assert len(counts) == 10 and abs(counts - 1000).max() < 120


def test_more_than_there_are_is_refused():
    with pytest.raises(ValueError, match="cannot draw"):
        draws.subset(0, 3, 4)
