import math

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from byzwire.common.compression import COMPRESSORS, bits
from byzwire.common.numerics import Purpose, Streams

KEYS = [Streams(b"test").key(Purpose.UPLINK, 0, n) for n in range(4000)]
UNBIASED = [
    "natural",
    {"name": "gspar", "k": 4},
    {"name": "qsgd", "levels": 1},
    {"name": "qsgd", "levels": 3, "block": 5},
]


def draws(link, vector, form="estimate", count=None):
    q = COMPRESSORS.parse(link)
    return np.array([getattr(q, form)(vector, key).dense(vector.size) for key in KEYS[:count]])


@given(st.integers(1, 16), st.data())
def test_codes_are_packed_least_significant_bit_first(width, data):
    codes = np.array(data.draw(st.lists(st.integers(0, 2**width - 1), max_size=70)), np.uint16)
    packed = bits.pack(codes, width)
    assert (
        packed == np.packbits((codes[:, None] >> np.arange(width) & 1).ravel(), bitorder="little").tobytes()
    )
    np.testing.assert_array_equal(bits.unpack(packed, codes.size, width), codes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("link", UNBIASED)
def test_estimates_are_unbiased_within_omega_and_their_scaled_form_contracts(link, dtype):
    vector = np.random.default_rng(0).standard_t(3, 12).astype(dtype)
    alpha, errors = COMPRESSORS.parse(link).alpha(12), draws(link, vector) - vector
    assert (abs(errors.mean(axis=0)) <= 4 * errors.std(axis=0) / math.sqrt(len(KEYS)) + 1e-6).all()
    assert np.square(errors).sum(axis=1).mean() <= (1 / alpha - 1) * vector @ vector
    assert (
        np.square(draws(link, vector, "contract", 500) - vector).sum(axis=1).mean()
        <= (1 - alpha) * vector @ vector
    )


@pytest.mark.parametrize("link", [*UNBIASED, "sign"])
def test_zero_stays_zero_and_the_scale_does_not_matter(link):
    for dtype, power in [(np.float32, 100), (np.float32, -100), (np.float64, 900), (np.float64, -900)]:
        assert not draws(link, np.zeros(12, dtype), "contract", 3).any()
        vector = np.random.default_rng(1).normal(size=12).astype(dtype)
        scaled = draws(link, np.ldexp(vector, power), "contract", 3)
        np.testing.assert_allclose(np.ldexp(scaled, -power), draws(link, vector, "contract", 3), rtol=1e-5)


def test_qsgd_rounds_to_neighbouring_levels():
    seen = draws({"name": "qsgd", "levels": 4}, np.array([3.0, -4, 0]), count=100)
    assert [set(column) for column in seen.T] == [{2.5, 3.75}, {-3.75, -5}, {0}]
    assert COMPRESSORS.parse({"name": "qsgd", "levels": 4, "block": 64}).alpha(1000) == 1 / (1 + 2)
    assert COMPRESSORS.parse({"name": "qsgd", "levels": 16, "block": 64}).alpha(1000) == 1 / (1 + 0.25)


def test_natural_rounds_to_neighbouring_powers_of_two_and_its_worst_case_is_an_eighth():
    seen = draws("natural", np.array([4 / 3, -5, 0.25, 3e38], np.float32))
    assert [set(column) for column in seen.T] == [{1, 2}, {-4, -8}, {0.25}, {2.0**127}]
    assert seen[:, 0].var() / (4 / 3) ** 2 == pytest.approx(1 / 8, rel=0.05)


def test_sign_is_the_mean_magnitude():
    assert draws("sign", np.array([8.0, -2, 1, -1]), "contract", 1).tolist() == [[3, -3, 3, -3]]


def test_gspars_worked_example():
    vector = np.array([8.0, 2, 1, 1])
    ours, theirs = (draws({"name": name, "k": 2}, vector) for name in ("gspar", "rand-k"))
    np.testing.assert_allclose((ours != 0).mean(axis=0), [1, 0.5, 0.25, 0.25], atol=0.025)
    assert set(np.square(ours).sum(axis=1)) == {80} and set((ours != 0).sum(axis=1)) == {2}
    assert np.square(theirs).sum(axis=1).mean() == pytest.approx(140, rel=0.05)
    assert draws({"name": "gspar", "k": 3}, np.array([0, 5.0, 0, -1]), count=1).tolist() == [[0, 5, 0, -1]]


def test_bfloat16_rounds_as_torch_does_and_stays_finite():
    vector = np.random.default_rng(0).integers(0, 2**32, 5000, np.uint32).view(np.float32)
    vector = np.append(vector[abs(vector) < 3e38], np.float32([1 + 2**-8, 1 + 3 * 2**-8]))
    link = {"name": "top-k", "k": vector.size, "values": "bfloat16"}
    np.testing.assert_array_equal(
        draws(link, vector, "contract", 1)[0], torch.tensor(vector).bfloat16().float()
    )
    assert np.isfinite(draws(link | {"k": 1}, np.array([1e300]), "contract", 1)).all()


D, K = 100_000, 1000
INDICES = math.log2(math.comb(D, K))


@pytest.mark.parametrize(
    ("link", "nominal"),
    [
        ("identity", 32 * D),
        ({"name": "rand-k", "k": K}, 32 * K),
        ({"name": "top-k", "k": K}, 32 * K + INDICES),
        ({"name": "top-k", "k": K, "values": "bfloat16"}, 16 * K + INDICES),
        ("qsgd", 4 * D),
        ({"name": "qsgd", "levels": 1}, 2 * D),
        ({"name": "qsgd", "levels": 15}, 5 * D),
        ("natural", 9 * D),
        ("sign", D),
        ({"name": "gspar", "k": K}, K + INDICES),
    ],
)
def test_the_bytes_are_close_to_the_nominal_bits(link, nominal):
    q, vector = COMPRESSORS.parse(link), np.random.default_rng(0).standard_normal(D, np.float32)
    measured = 8 * len(q.to_bytes(q.contract(vector, KEYS[0]), D))
    print(link, f"{measured / nominal:.3f}")
    assert nominal <= measured <= 1.15 * nominal
