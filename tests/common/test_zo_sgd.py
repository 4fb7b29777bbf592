import numpy as np
import pytest

import byzwire
from byzwire import InputError
from byzwire.common.aggregation import AGGREGATORS
from byzwire.common.aggregation.base import BaseRule
from byzwire.common.numerics.draws import signs
from byzwire.worker.attacks import ATTACKS
from support import twins
from support.experiments import make_blobs, phishing, quadratic, same_model, small
from support.pseudocode import Problem
from support.rig import assert_mirrors, rig_of

METHOD = {"name": "zo-sgd", "directions": 5, "step": 0.3, "batch": 4, "mu": 1e-5}


def test_the_directions_follow_the_specification():
    key = twins.key(1, 1, 2, 3)
    assert signs(key, 130, np.dtype(float)).tolist() == twins.signs(key, 130)
    assert twins.signs(key, 8) == [1, -1, 1, 1, -1, -1, 1, 1]


def test_it_matches_its_pseudocode(blobs):
    model = {"strength": 0.1, "intercept": False, "init": 0.25}
    table = small(
        blobs, method=METHOD, precision="float64", model=model, data={"train": blobs, "split": "contiguous"}
    )
    table["defense"]["chain"] = ["nnm", "trimmed-mean"]
    s, x = (
        Problem(*make_blobs(), workers=7, f=2, seed=3, strength=0.1, step=0.3, k=3, batch=4, p=0),
        np.full(12, 0.25),
    )
    for t in range(30):
        directions = np.array([twins.signs(twins.key(3, twins.DIRECTIONS, j, t), 12) for j in range(5)])
        x = x - s.step * s.aggregate(s.samples(t, x) @ directions.T) @ directions / 5
    np.testing.assert_allclose(byzwire.run(table, simulate=True).model["weight"], x, atol=1e-7)


@pytest.mark.slow
def test_after_the_first_round_its_bytes_do_not_depend_on_the_model():
    def bytes_by_round(dim):
        history = byzwire.run(quadratic(dim, rounds=4, method={"name": "zo-sgd"})).history
        return np.diff([[row["message_bytes_up"], row["message_bytes_down"]] for row in history], axis=0)[
            1:
        ].tolist()

    assert bytes_by_round(68) == bytes_by_round(10**6) == [[4 * 70, 4 * 70]] * 3


@pytest.mark.parametrize(
    ("rule", "attack"),
    list(
        zip(
            [n for n, link in AGGREGATORS.members.items() if issubclass(link, BaseRule)][:0:-1] * 2,
            ATTACKS.members,
            strict=False,
        )
    ),
)
def test_it_learns_with_every_rule_and_under_every_attack(blobs, rule, attack):
    table = small(blobs, attack=attack, workers=12, rounds=60, method={"name": "zo-sgd", "directions": 8})
    assert (
        byzwire.run(table | {"defense": {"tolerate": 2, "chain": rule}}, simulate=True).summary[
            "train_accuracy"
        ]
        > 0.8
    )


def test_the_network_a_resume_and_a_late_worker(blobs, tmp_path):
    table = small(blobs, attack="alie", method=METHOD | {"mu": 0.01})
    byzwire.run(table | {"rounds": 11}, tmp_path, simulate=True)
    assert same_model(
        byzwire.run(table, tmp_path, resume=True).model, byzwire.run(table, simulate=True).model
    )
    with rig_of(small(blobs, method=METHOD)) as rig:
        rig.play(rounds=2)
        rig.play(range(6), rounds=3)
        rig.serve(6)
        assert not rig.rounds.fresh  # Those slopes were along another round's directions.
        rig.rounds.open()
        rig.serve(6)
        assert_mirrors(rig.rounds.algorithm, [rig.participants[6].algorithm])


def test_an_objective_needs_no_gradient(tmp_path):
    (tmp_path / "cone.py").write_text(
        "class Cone:\n    dim = 4\n    def loss(self, x, batch): return abs(x - 1).sum()\n"
    )
    table = {"workers": 3, "rounds": 300, "model": {"kind": "numpy", "factory": f"{tmp_path}/cone.py:Cone"}}
    summary = byzwire.run(table | {"method": {"name": "zo-sgd", "step": 0.01}}, simulate=True).summary
    assert summary["loss"] < 0.1 and summary["grad_norm_sq"] is None
    with pytest.raises(InputError, match="or use zo-sgd"):
        byzwire.run(table | {"method": {"step": 0.01}}, simulate=True)


@pytest.mark.parametrize("attack", ["bit-flip", "label-flip", "alie", {"name": "ipm", "z": 10}])
def test_it_trains_phishing_under_attack(public_data, attack):
    summary = byzwire.run(phishing(public_data, attack, method="zo-sgd"), simulate=True).summary
    print(attack, summary["train_accuracy"], summary["bytes"], summary["seconds"])
    assert summary["train_accuracy"] >= 0.92
