import numpy as np
import pytest

import byzwire
from byzwire.common.compression.message import Message
from byzwire.common.methods import METHODS as TABLE
from byzwire.common.methods.schedules import SCHEDULES
from byzwire.common.wire.broadcasts import Broadcast
from support.experiments import (
    OTHER_METHODS,
    PAPER_METHODS,
    make_blobs,
    prepare,
    quadratic,
    same_model,
    small,
)
from support.pseudocode import TRANSCRIPTIONS, Problem
from support.rig import assert_mirrors, rig_of


@pytest.mark.parametrize("method", PAPER_METHODS + OTHER_METHODS)
def test_each_method_matches_its_pseudocode(blobs, method):
    model = {"strength": 0.1, "intercept": False, "init": 0.25}
    table = small(blobs, method, rounds=60, precision="float64", model=model)
    table["data"]["split"], table["defense"]["chain"] = "contiguous", ["nnm", "trimmed-mean"]
    problem = Problem(*make_blobs(), workers=7, f=2, seed=3, strength=0.1, step=0.5, k=3, batch=4, p=0.2)
    assert 0 < sum(map(problem.heads, range(1, 60))) < 59
    expected = TRANSCRIPTIONS[method](problem, np.full(12, 0.25), 60)
    np.testing.assert_allclose(byzwire.run(table, simulate=True).model["weight"], expected, atol=1e-11)


@pytest.mark.parametrize(
    ("name", "k", "expected"),
    [
        ("byz-vr-marina", 1, {"batch": 2, "p": 1 / 120}),
        ("byz-vr-marina-2", 1, {"batch": 2, "p": 1 / 120}),
        ("byz-dasha-page", 2, {"batch": 2, "p": 1 / 120, "momentum": 1 / 12}),
    ],
)
def test_defaults_follow_the_paper(blobs, name, k, expected):
    table = small(blobs, data={"train": blobs, "split": "shared"})
    table["method"] = {"name": name, "uplink": {"name": "rand-k", "k": k}}
    method = prepare(table).plan.method
    assert {key: getattr(method, key) for key in expected} == pytest.approx(expected)


def test_marinas_coin_is_capped_by_the_compression():
    table = quadratic(100) | {"method": {"name": "byz-vr-marina-2", "uplink": {"name": "rand-k", "k": 4}}}
    assert prepare(table).plan.method.p == 0.04


@pytest.mark.parametrize("ratio", [0.01, 0.1, 1.0])
@pytest.mark.parametrize("name", PAPER_METHODS)
def test_the_automatic_step_is_stable_where_the_curvature_is_at_its_bound(name, ratio):
    link = {"name": "top-k" if "ef21" in name else "rand-k", "ratio": ratio}
    table = quadratic(400, rounds=800, workers=8) | {"method": {"name": name, "uplink": link}}
    result = byzwire.run(table, simulate=True)
    assert result.summary["grad_norm_sq"] < 0.1 * result.history[0]["grad_norm_sq"]


def test_gradient_evaluations_are_counted(blobs):
    assert (
        byzwire.run(small(blobs, attack="bit-flip"), simulate=True).summary["gradient_evaluations"]
        == 30 * 240
    )
    table = small(blobs, "byz-dasha-page")
    table["method"]["p"] = 1e-9
    assert byzwire.run(table, simulate=True).summary["gradient_evaluations"] == 240 + 29 * 7 * 2 * 4


@pytest.mark.parametrize("name", OTHER_METHODS)
def test_the_other_methods_converge_with_their_defaults(name):
    result = byzwire.run(quadratic(400, rounds=1500, workers=8) | {"method": name}, simulate=True)
    assert result.summary["grad_norm_sq"] < 0.01 * result.history[0]["grad_norm_sq"]


@pytest.mark.parametrize("name", ["byz-ef21", "byz-dasha-page", "sgd", "double-squeeze"])
def test_a_schedule_and_weight_decay_move_the_server_and_the_workers_alike(name):
    method = {"name": name, "step": 0.3, "uplink": "identity", "downlink": "identity", "weight_decay": 0.2}
    method["schedule"] = {"name": "cosine", "warmup": 2, "final": 0.1}
    table = quadratic(5, rounds=12, precision="float64", defense={"chain": "mean"}) | {"method": method}
    x, loss = np.zeros(5), prepare(table).task.loss(None)
    for factor in [1 / 3, 2 / 3, *(0.1 + 0.45 * (1 + np.cos(np.pi * np.arange(10) / 10)))]:
        x = x - 0.3 * factor * (loss.minibatch(x, None, 0) + 0.2 * x)
    np.testing.assert_allclose(byzwire.run(table, simulate=True).model["weight"], x, atol=1e-8)


def test_the_other_schedules():
    def factors(schedule):
        return [SCHEDULES.parse(schedule).resolve(10)(round) for round in (0, 5, 10, 300)]

    assert factors("constant") == [1] * 4
    assert factors({"name": "linear", "final": 0.0}) == [1, 0.5, 0, 0]
    assert factors({"name": "step", "every": 5, "factor": 0.5}) == [1, 0.5, 0.25, 0.5**60]
    assert factors("inverse-sqrt")[::3] == [1, 0.5]


@pytest.mark.parametrize("name", OTHER_METHODS)
@pytest.mark.parametrize("attack", ["alie", "nan", "huge"])
def test_the_other_methods_resume_bit_for_bit_under_attack(blobs, tmp_path, name, attack):
    table = small(blobs, name, attack, defense={"tolerate": 2, "chain": ["arc", "centered-clipping"]})
    byzwire.run(table | {"rounds": 13}, tmp_path, simulate=True)
    resumed = byzwire.run(table, tmp_path, simulate=True, resume=True)
    assert resumed.summary["rounds"] == 30 and resumed.summary["share_of_rounds"][:5] == [1] * 5
    assert same_model(resumed.model, byzwire.run(table, simulate=True).model)


@pytest.mark.parametrize("name", OTHER_METHODS)
def test_a_late_worker_keeps_its_mirror_and_counts_only_where_rows_are_kept(blobs, name):
    with rig_of(small(blobs, name)) as rig:
        rig.play(rounds=2)
        rig.play(range(6), rounds=3)
        rig.serve(6)
        assert (6 in rig.rounds.fresh) == (name in ("byz-ef21-sgdm", "diana", "spider"))
        rig.rounds.open()
        for worker in rig.everyone:
            rig.serve(worker)
        assert_mirrors(rig.rounds.algorithm, [participant.algorithm for participant in rig.participants])


class Narrow(byzwire.Method):
    """Trains two coordinates only, rests in odd rounds, and stops by itself."""

    name: str = "narrow"
    uplink: byzwire.AnyCompressor = "identity"

    def width(self, dim):
        return 2

    def parts(self):
        return byzwire.Parts(FirstTwo(), optimiser=FiveSteps(), downlink=SendFirstTwo())


class FirstTwo(byzwire.Estimator):
    def estimate(self, worker):
        return worker.gradient()[:2]


class FiveSteps(byzwire.Optimiser):
    def step(self, server, direction):
        if server.round % 2 == 0:
            server.state.steps = server.state.get("steps", 0) + 1
            server.state.x[:2] -= direction

    def finished(self, server):
        return "five steps" if server.state.get("steps") == 5 else None


class SendFirstTwo(byzwire.Downlink):
    def broadcast(self, server):
        return Broadcast(server.round, Message(server.state.x[:2].copy(), overwrite=True))

    def follow(self, worker, message):
        message.apply(worker.state.x[:2])


def test_a_new_method_is_one_table_entry(monkeypatch, tmp_path):
    monkeypatch.setitem(TABLE.members, "narrow", Narrow)
    table = quadratic(50, rounds=100) | {"method": {"name": "narrow", "step": 1}}
    whole = byzwire.run(table, simulate=True)
    assert whole.summary["rounds"] == 9 and np.flatnonzero(whole.model["weight"]).tolist() == [0, 1]
    byzwire.run(table | {"rounds": 4}, tmp_path, simulate=True)
    assert same_model(byzwire.run(table, tmp_path, simulate=True, resume=True).model, whole.model)
