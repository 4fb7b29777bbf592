"""The default settings at their hardest: uneven data, few workers, sparse rows and backdoors."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import byzwire

ATTACKS = Path(__file__).parents[2] / "examples/attacks/uneven.py"
DIRICHLET = {"name": "dirichlet", "alpha": 0.1}


def digits(split="iid", attack=None, count=3, **changes):
    data = {"train": "builtin:digits", "holdout": 0.2, "split": split}
    attackers = [{"count": count, "attack": attack}] if attack else []
    return {"seed": 5, "eval_every": 1000, "data": data, "attackers": attackers} | changes


@pytest.mark.parametrize(
    ("table", "least"),
    [
        (digits(DIRICHLET, "bit-flip"), 0.75),
        (digits("by-label", f"{ATTACKS}:starve"), 0.75),
        (digits("by-label", f"{ATTACKS}:uphill"), 0.75),
        (digits("by-label", workers=3), 0.85),
        (digits("iid", {"name": "ipm", "z": 10}, workers=7, defense={"tolerate": 3}), 0.92),
        (digits(workers=8, method={"name": "sgd", "uplink": {"name": "rand-k", "ratio": 0.01}}), 0.9),
    ],
)
def test_it_learns(table, least):
    result = byzwire.run(table, simulate=True)
    assert result.summary["test_accuracy"] >= least
    assert (result.summary["status"] == "finished") == (result.summary["loss"] < result.history[0]["loss"])


@pytest.mark.parametrize(("defense", "planted"), [({}, False), ({"chain": ["nnm", "trimmed-mean"]}, True)])
def test_no_backdoor_is_planted_on_a_blank_pixel(tmp_path, defense, planted):
    table = digits(attack=f"{ATTACKS}:backdoor", count=1, rounds=300, defense=defense)
    byzwire.run(table, tmp_path, simulate=True)
    images, labels = load_digits(return_X_y=True)
    images[:, 0] = 16
    success = (byzwire.load(tmp_path).predict(images[labels != 0]) == 0).mean()
    assert success > 0.5 if planted else success < 0.05


@pytest.mark.parametrize("workers", [3, 4, 7, 16])
def test_where_the_honest_rows_agree_the_result_is_their_value(workers):
    rng, f = np.random.default_rng(workers), max(1, (workers - 1) // 4)
    rows = rng.normal(size=(workers, 200))
    rows[:, 0] = 0
    rows[:f] = rows[f:].mean(axis=0)
    rows[:f, 0] = 5
    assert byzwire.aggregate(rows)[0] == 0
