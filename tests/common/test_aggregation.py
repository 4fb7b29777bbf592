import tracemalloc
from itertools import product

import numpy as np
import pytest
from scipy import optimize, stats

from byzwire import InputError, aggregate
from byzwire.common.aggregation import AGGREGATORS
from byzwire.common.aggregation.chain import Chain
from byzwire.common.config.schema import DEFAULT_CHAIN
from byzwire.common.numerics import cores
from support import twins
from support.experiments import quadratic
from support.rig import rig_of

F = 3


def buckets(rows, size=2, place=0):
    return twins.bucketing(rows, twins.permutation(twins.key(0, twins.AGGREGATION, place), len(rows)), size)


REFERENCES = {
    "mean": lambda rows: rows.mean(axis=0),
    "median": lambda rows: np.median(rows, axis=0),
    "trimmed-mean": lambda rows: twins.trimmed_mean(rows, F),
    "krum": lambda rows: twins.krum(rows, F),
    "nnm trimmed-mean": lambda rows: twins.trimmed_mean(twins.nnm(rows, F), F),
    "nnm median": lambda rows: np.median(twins.nnm(rows, F), axis=0),
    "bucketing median": lambda rows: np.median(buckets(rows), axis=0),
    "bucketing krum": lambda rows: twins.krum(buckets(rows), F),
    "bucketing nnm trimmed-mean": lambda rows: twins.trimmed_mean(twins.nnm(buckets(rows), F), F),
    "nnm bucketing median": lambda rows: np.median(buckets(twins.nnm(rows, F), place=1), axis=0),
}
ROBUST = [name for name in REFERENCES if name != "mean"] + [
    f"{stage} geometric-median" for stage in ("", "nnm", "bucketing")
]
OTHERS = {
    "multi-krum": lambda rows: twins.multi_krum(rows, F),
    "meamed": lambda rows: twins.meamed(rows, F),
    "bulyan": lambda rows: twins.bulyan(rows, F),
    "nnm multi-krum": lambda rows: twins.multi_krum(twins.nnm(rows, F), F),
    "arc median": lambda rows: np.median(twins.arc(rows, F), axis=0),
    "arc nnm trimmed-mean": lambda rows: twins.trimmed_mean(twins.nnm(twins.arc(rows, F), F), F),
    "centered-clipping": lambda rows: twins.centered_clipping(rows, np.median(rows, axis=0)),
    "clamp centered-clipping": lambda rows: twins.clamp(
        twins.centered_clipping(rows, np.median(rows, axis=0)), rows, F
    ),
    "arc clamp nnm trimmed-mean": lambda rows: twins.clamp(
        twins.trimmed_mean(twins.nnm(twins.arc(rows, F), F), F), twins.arc(rows, F), F
    ),
    "clamp krum": lambda rows: twins.clamp(twins.krum(rows, F), rows, F),
    "mda": lambda rows: twins.mda(rows, F),
    "smea": lambda rows: twins.smea(rows, F),
    "caf": lambda rows: twins.caf(rows, F),
}
ROBUST += OTHERS
OTHERS |= {
    "monna": lambda rows: twins.monna(rows, F, 0),
    "clip mean": lambda rows: twins.clip(rows, 2).mean(axis=0),
    "bucketing meamed": lambda rows: twins.meamed(buckets(rows), F),
}


def table(kind, n, d, dtype):
    rng = np.random.default_rng(n * d)
    rows = rng.integers(-2, 3, (n, d)).astype(float) if kind == "ties" else rng.normal(size=(n, d))
    if kind == "huge":
        rows[rng.choice(n, F, replace=False)] = 3e38 * rng.choice([-1, 1], (F, 1))
    return rows.astype(dtype)


@pytest.mark.parametrize("kind", ["plain", "ties", "huge"])
@pytest.mark.parametrize("chain", REFERENCES)
def test_each_chain_matches_its_reference(chain, kind):
    for n, d, dtype in product([17, 18, 26, 32], [1, 7, 1100], [np.float32, np.float64]):
        rows = table(kind, n, d, dtype)
        before = rows.copy()
        result = aggregate(rows, chain.split(), F)
        assert result.dtype == dtype and (rows == before).all()
        expected = REFERENCES[chain](rows.astype(float))
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("chain", OTHERS)
def test_the_other_chains_match_theirs(chain):
    for n, d, dtype in product(
        [15, 16], [2, 7, 1100 if chain not in ("mda", "smea", "caf") else 40], [np.float32, float]
    ):
        rows = table("plain", n, d, dtype) * np.linspace(0.5, 2, n, dtype=dtype)[:, None]
        np.testing.assert_allclose(
            aggregate(rows, chain.split(), F), OTHERS[chain](rows.astype(float)), atol=2e-6
        )


@pytest.mark.parametrize("chain", ["meamed", "mda", "multi-krum", "bulyan"])
def test_and_break_ties_alike(chain):
    rows = table("ties", 15, 3, float)
    np.testing.assert_allclose(aggregate(rows, chain, F), OTHERS[chain](rows), atol=1e-12)


@pytest.mark.parametrize(("n", "f"), [(16, 3), (26, 5), (64, 3), (64, 15)])
@pytest.mark.parametrize(
    "rule", [name for name, link in AGGREGATORS.members.items() if getattr(link, "ROBUST", False)]
)
def test_every_robust_rule_stays_near_the_honest_rows(rule, n, f):
    honest = 5 + table("plain", n - f, 50, np.float32)
    if (rule, f) == ("smea", 15):
        with pytest.raises(InputError, match="limit is 1,000,000; use caf"):
            aggregate(np.zeros((n, 1)), rule, f)
        return
    for values in ([np.nan], [np.inf], [3e38], [3e38, -3e38], [np.nan, 3e38, -np.inf, 1e6]):
        rows = np.vstack([honest, np.resize(values, (f, 1)) * np.ones(50)]).astype(np.float32)
        assert np.linalg.norm(aggregate(rows, rule, f) - 5) < np.linalg.norm(honest - 5, axis=1).max()


@pytest.mark.parametrize("kind", ["plain", "ties"])
def test_smea_is_exact_where_all_subsets_are_nearly_alike(kind):
    for n, f, d in [(9, 4, 500), (14, 4, 500), (13, 5, 3), (30, 2, 60)]:
        rows = table(kind, n, d, float)
        np.testing.assert_allclose(aggregate(rows, "smea", f), twins.smea(rows, f), atol=1e-12)


def test_centered_clipping_starts_each_round_from_the_last():
    with rig_of(quadratic(9, workers=5, defense={"chain": "centered-clipping"}, precision="float64")) as rig:
        rig.play()
        centre = rig.rounds.algorithm.state.aggregate.copy()
        rig.play()
        expected = twins.centered_clipping(rig.rounds.algorithm.state.rows, centre)
        np.testing.assert_allclose(rig.rounds.algorithm.state.aggregate, expected)


def test_monna_follows_its_trusted_id_when_rows_are_absent():
    rows = table("plain", 9, 4, float)
    rows[0] = np.nan
    np.testing.assert_allclose(
        aggregate(rows, {"name": "monna", "trusted": 4}, 2), twins.monna(rows[1:], 2, 3)
    )
    assert np.isfinite(aggregate(rows, "monna", 2)).all()
    with pytest.raises(InputError, match="remove bucketing"):
        aggregate(rows, ["bucketing", "monna"], 1)


@pytest.mark.parametrize("n", [*range(1, 41), 64, 100, 257])
def test_the_pruned_networks_select_the_right_ranks(n):
    bits = np.arange(2**n) >> np.arange(n)[:, None] & 1 if n <= 14 else table("ties", n, 3000, int)
    rows = bits.astype(np.float32)  # All inputs of zeros and ones prove a network right.
    np.testing.assert_array_equal(aggregate(rows, "median"), np.median(rows, axis=0))
    for f in {0, (n - 1) // 4, (n - 1) // 2}:
        expected = stats.trim_mean(rows.astype(float), (f + 0.01) / n)
        np.testing.assert_allclose(aggregate(rows, "trimmed-mean", f), expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["plain", "ties", "huge"])
def test_the_geometric_median_is_optimal(kind):
    for n, d, dtype in product([7, 8, 16, 33], [1, 2, 7, 1100], [np.float32, np.float64]):
        rows = table(kind, n, d, dtype)
        result = aggregate(rows, "geometric-median", F)
        assert twins.distance_to_geometric_median(rows.astype(float), result) < 1e-3, (n, d, dtype)


def test_the_geometric_median_matches_a_general_optimiser():
    rows = table("plain", 16, 5, np.float64)
    found = optimize.minimize(lambda z: np.linalg.norm(rows - z, axis=1).sum(), np.zeros(5), tol=1e-12)
    np.testing.assert_allclose(aggregate(rows, "geometric-median"), found.x, atol=1e-5)


@pytest.mark.parametrize("chain", ROBUST)
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float32, 1e-30), (np.float32, 1), (np.float32, 1e25), (float, 1e-250), (float, 1), (float, 1e250)],
)
def test_the_largest_finite_rows_cannot_move_the_result_at_any_scale(chain, dtype, scale):
    honest = scale * (5 + table("plain", 15, 40, float))
    for seed, signs in enumerate([(1, 1, 1), (1, -1, 1), (1, -1, 0)] * 8):
        hostile = np.outer(signs, np.full(40, np.finfo(dtype).max))
        result = aggregate(np.vstack([hostile, honest]).astype(dtype), chain.split(), F, seed)
        assert abs(result / scale - 5).max() < 5.1


@pytest.mark.parametrize("chain", [*ROBUST, "mean"])
def test_scaling_by_a_power_of_two_scales_the_result(chain):
    for dtype, power in [(np.float32, -90), (np.float32, 100), (np.float64, -900), (np.float64, 900)]:
        rows = table("plain", 18, 30, dtype)
        scaled = aggregate(np.ldexp(rows, power), chain.split(), F)
        np.testing.assert_allclose(np.ldexp(scaled, -power), aggregate(rows, chain.split(), F), atol=1e-6)


@pytest.mark.parametrize("chain", [*ROBUST, "mean"])
@pytest.mark.parametrize("value", [0, 1, np.finfo(np.float32).max, np.finfo(np.float64).max])
def test_equal_rows_give_that_row(chain, value):
    np.testing.assert_allclose(aggregate(np.full((19, 3), value), chain.split(), F), value, rtol=1e-6)


@pytest.mark.parametrize("chain", ROBUST)
def test_rows_that_are_not_finite_count_as_byzantine(chain):
    rows = 5 + table("plain", 18, 2000, np.float32)
    rows[0, 1999], rows[5, 0], rows[17] = np.nan, np.inf, -np.inf
    assert abs(aggregate(rows, chain.split(), F) - 5).max() < 5
    rows[9, 700] = np.nan
    with pytest.raises(InputError, match="4 rows hold NaN or Inf"):
        aggregate(rows, chain.split(), F)


def test_a_short_last_bucket_is_divided_by_its_own_length():
    rows = table("plain", 11, 4, float)
    result = aggregate(rows, [{"name": "bucketing", "size": 3}, "mean"], 0)
    np.testing.assert_allclose(result, buckets(rows, 3).mean(axis=0))


@pytest.mark.parametrize("chain", ["mean", "nnm trimmed-mean", "arc geometric-median", "meamed"])
def test_the_number_of_cores_changes_no_bit(chain, monkeypatch):
    rows, results = table("plain", 16, 300_007, np.float32), []
    for threads in (1, 3):
        monkeypatch.setattr(cores, "_threads", lambda threads=threads: threads)
        results.append(aggregate(rows, chain.split(), F))
    monkeypatch.setattr(cores, "_MOST_BLOCKS", 1)
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], aggregate(rows, chain.split(), F), atol=1e-6)


def test_no_temporary_is_the_size_of_the_table():
    rows = table("plain", 16, 200_000, np.float32)
    aggregate(rows[:, :10])
    tracemalloc.start()
    aggregate(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * rows[0].nbytes


@pytest.mark.parametrize("names", ROBUST)
def test_only_those_absent_for_an_illegal_message_count_as_faulty(names):
    chain = Chain([AGGREGATORS.parse(name) for name in names.split()])
    for tolerate in range(1, 6):
        workers = chain.least_rows(tolerate)
        for absent in range(1, tolerate + 1):
            assert chain.faulty_among(workers - absent, workers, tolerate) is None
            assert tolerate - absent <= chain.faulty_among(workers - absent, workers, tolerate, absent)
        assert chain.faulty_among(workers - tolerate - 1, workers, tolerate, tolerate + 1) is None


def test_the_quorum_is_what_the_chain_needs_for_the_full_tolerance():
    chain = Chain([AGGREGATORS.parse("median")])
    assert [chain.faulty_among(present, 16, 3) for present in (13, 7, 6)] == [3, 3, None]


def test_a_users_rule_is_never_given_a_majority_of_attackers(tmp_path):
    (tmp_path / "rule.py").write_text("def first(rows, f): return rows[0]")
    assert Chain([AGGREGATORS.parse(f"{tmp_path}/rule.py:first")]).faulty_among(6, 16, 3) is None


def test_the_default_tolerance_is_at_least_one_from_three_workers_on():
    chain = Chain([AGGREGATORS.parse(name) for name in DEFAULT_CHAIN])
    assert [chain.default_tolerance(n) for n in (1, 2, 3, 4, 5, 8, 9, 16)] == [0, 0, 1, 1, 1, 1, 2, 3]
