"""ByzFL as an independent reference. Install it with `pip install --no-deps byzfl==0.0.11`."""

import importlib.util
import sys

import numpy as np
import pytest

from byzwire import aggregate
from byzwire.worker.attacks import ATTACKS
from support import twins
from support.experiments import prepare, quadratic
from support.turns import turn_with

if not (spec := importlib.util.find_spec("byzfl")):
    pytest.skip("ByzFL is not installed", allow_module_level=True)
sys.modules["byzfl"] = importlib.util.module_from_spec(spec)  # Its own __init__ needs torchvision.
rules, attacks = (importlib.import_module(f"byzfl.{part}") for part in ("aggregators", "attacks"))

F = 3
TABLES = [
    np.random.default_rng(n).normal(1, np.linspace(0.5, 2, n)[:, None], (n, 30)) for n in (11, 12, 13, 16)
]


@pytest.mark.parametrize(
    ("chain", "theirs"),
    [
        ("mean", lambda: [rules.Average()]),
        ("median", lambda: [rules.Median()]),
        ("trimmed-mean", lambda: [rules.TrMean(F)]),
        ("geometric-median", lambda: [rules.GeometricMedian(nu=1e-9, T=500)]),
        ("krum", lambda: [rules.Krum(F + 1)]),  # It counts one more neighbour.
        ("meamed", lambda: [rules.Meamed(F)]),
        ("mda", lambda: [rules.MDA(F)]),
        ({"name": "monna", "trusted": 2}, lambda: [rules.MoNNA(F, 2)]),
        (
            {"name": "centered-clipping", "tau": 3, "iterations": 2, "start": "zero"},
            lambda: [rules.CenteredClipping(L=2, tau=3.0)],
        ),
        (["nnm", "median"], lambda: [rules.NNM(F), rules.Median()]),
        (["arc", "mean"], lambda: [rules.ARC(F), rules.Average()]),
        ([{"name": "clip", "norm": 8}, "mean"], lambda: [rules.Clipping(8.0), rules.Average()]),
    ],
)
def test_the_rules_agree(chain, theirs):
    for rows in TABLES:
        expected = rows.copy()
        for link in theirs():
            expected = link(expected)
        np.testing.assert_allclose(aggregate(rows, chain, F), expected, atol=1e-6)


def test_multi_krum_differs_only_by_one_neighbour():
    for rows in TABLES:
        for neighbours, result in [
            (F + 1, rules.MultiKrum(F)(rows)),
            (F + 2, aggregate(rows, "multi-krum", F)),
        ]:
            best = twins.krum_scores(rows, len(rows) - neighbours).argsort()[:-F]
            np.testing.assert_allclose(result, rows[best].mean(axis=0))


def test_bucketing_agrees_given_the_same_shuffle(monkeypatch):
    for rows in TABLES:
        order = twins.permutation(twins.key(0, twins.AGGREGATION), len(rows))
        monkeypatch.setattr(np.random, "permutation", lambda table, order=order: table[order])
        expected = rules.Median()(rules.Bucketing(2)(rows))
        np.testing.assert_allclose(aggregate(rows, ["bucketing", "median"], 2), expected)


@pytest.mark.parametrize(("name", "theirs"), [("smea", "SMEA"), ("caf", "CAF")])
def test_the_spectral_rules_agree_where_one_power_iteration_is_exact(name, theirs):
    for rows in TABLES:
        line = rows[:, :1]
        expected = getattr(rules, theirs)(F)(line)
        np.testing.assert_allclose(aggregate(line, name, F), expected, atol=1e-6 if name == "smea" else 0.3)


def goal(attack, honest):
    defense = {"tolerate": F, "chain": "multi-krum"}
    plan = prepare(quadratic(30, workers=len(honest) + F, defense=defense)).plan
    return ATTACKS.parse(attack).goal(turn_with(honest, plan))


@pytest.mark.parametrize(
    ("attack", "theirs"),
    [
        ({"name": "ipm", "z": 2}, attacks.InnerProductManipulation(2.0)),
        ({"name": "ipm", "z": 1}, attacks.SignFlipping()),
        ({"name": "alie", "z": -1.5}, attacks.ALittleIsEnough(1.5)),
        ({"name": "mimic", "worker": 4}, attacks.Mimic(4)),
    ],
)
def test_the_attacks_agree(attack, theirs):
    for rows in TABLES:
        np.testing.assert_allclose(goal(attack, rows), theirs(rows))


@pytest.mark.parametrize(
    ("name", "theirs", "sign"),
    [("ipm", "Optimal_InnerProductManipulation", 1), ("alie", "Optimal_ALittleIsEnough", -1)],
)
def test_the_search_for_z_does_as_much_harm(name, theirs, sign):
    rule = rules.Average()
    rule.__class__ = type(
        "Ours", (rules.Average,), {"__call__": lambda _, rows: aggregate(rows, "multi-krum", F)}
    )
    for rows in TABLES:
        goals = (
            goal({"name": name, "z": "optimal"}, rows),
            sign * getattr(attacks, theirs)(rule, [], F)(sign * rows),
        )
        ours, others = (np.linalg.norm(rule(np.vstack([rows, *[g] * F])) - rows.mean(axis=0)) for g in goals)
        assert ours >= 0.97 * others
