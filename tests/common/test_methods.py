import numpy as np
import pytest

import byzwire
from byzwire.common.compressors.identity import Identity
from byzwire.common.methods import METHODS as TABLE
from byzwire.common.methods.base import AnyCompressor, Broadcast, Method, ServerHalf, WorkerHalf
from byzwire.common.wire.message import Message
from support.experiments import METHODS, make_blobs, prepare, quadratic, same_model, small
from support.pseudocode import TRANSCRIPTIONS, Problem


@pytest.mark.parametrize("method", METHODS)
def test_each_method_matches_its_pseudocode(blobs, method):
    model = {"strength": 0.1, "intercept": False, "init": 0.25}
    table = small(blobs, method, rounds=60, precision="float64", model=model)
    table["data"]["split"] = "contiguous"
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
    method = prepare(table).method
    assert {key: getattr(method, key) for key in expected} == pytest.approx(expected)


def test_marinas_coin_is_capped_by_the_compression():
    table = quadratic(100) | {"method": {"name": "byz-vr-marina-2", "uplink": {"name": "rand-k", "k": 4}}}
    assert prepare(table).method.p == 0.04


@pytest.mark.parametrize("ratio", [0.01, 0.1, 1.0])
@pytest.mark.parametrize("name", METHODS)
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


class Narrow(Method):
    """Trains two coordinates only, rests in odd rounds, keeps a second table, and stops by itself."""

    name: str = "narrow"
    uplink: AnyCompressor = Identity()

    def width(self, dim):
        return 2

    def step_share(self, dim, workers):
        return 1.0

    def server(self, context, x, workers, secret):
        return NarrowServer(self, context, x, workers)

    def worker(self, context, loss, worker):
        return NarrowWorker(self, context, loss, worker)


class NarrowServer(ServerHalf):
    STATE = (*ServerHalf.STATE, "steps")

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.steps = np.zeros((2, 1), int)
        self._phase = 0

    def broadcast(self, round):
        self._phase = round % 2
        return Broadcast(round, Message(self.x[:2].copy(), overwrite=True), self._phase)

    def step(self, aggregate):
        self.steps[self._phase] += 1
        self.x[:2] -= 0 if self._phase else aggregate

    @property
    def finished(self):
        return self.steps[0, 0] == 5


class NarrowWorker(WorkerHalf):
    def start(self):
        return Message(self.loss.gradient(self.x)[:2], overwrite=True)

    def follow(self, broadcast):
        broadcast.message.apply(self.x[:2])

    def reply(self, broadcast):
        return Message(self.start().values - self.g)


def test_a_new_method_is_one_table_entry(monkeypatch, tmp_path):
    monkeypatch.setitem(TABLE.members, "narrow", Narrow)
    table = quadratic(50, rounds=100) | {"method": "narrow"}
    whole = byzwire.run(table, simulate=True)
    assert whole.summary["rounds"] == 9 and np.flatnonzero(whole.model["weight"]).tolist() == [0, 1]
    byzwire.run(table | {"rounds": 4}, tmp_path, simulate=True)
    assert same_model(byzwire.run(table, tmp_path, simulate=True, resume=True).model, whole.model)
