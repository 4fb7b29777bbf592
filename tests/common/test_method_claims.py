"""What the papers of SPIDER, ECQ-SGD and DoubleSqueeze claim."""

import math

import numpy as np
import pytest

import byzwire
from support.experiments import make_blobs, prepare, quadratic, small, write_blobs
from support.rig import rig_of

SADDLE = """
class Saddle:
    dim = 2

    def loss(self, x, batch):
        return x[0] ** 2 / 2 - x[1] ** 2 / 2 + x[1] ** 4 / 4

    def gradient(self, x, batch):
        return [x[0], x[1] ** 3 - x[1]]
"""
ALONE = {"workers": 1, "defense": {"chain": "mean"}, "precision": "float64"}


@pytest.fixture(scope="module")
def many_rows(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("data") / "rows", rows=10_000)


def on(path, method, **changes):
    return (
        small(path, model={"regularizer": "l2", "strength": 0.02, "intercept": False})
        | ALONE
        | {"method": method}
        | changes
    )


def test_spiders_constants_follow_the_paper(many_rows):
    finite = prepare(on(many_rows, {"name": "spider", "epsilon": 0.02}))
    smoothness = finite.task.smoothness()
    assert (finite.plan.method.period, finite.plan.method.batch, finite.plan.method.large_batch) == (
        100,
        100,
        None,
    )
    assert finite.plan.method.step == pytest.approx(0.02 / smoothness, rel=0.05)
    online = prepare(on(many_rows, {"name": "spider", "epsilon": 0.125, "sigma": 1.0})).plan.method
    assert (online.period, online.batch, online.large_batch) == (128, 1, 128)
    assert online.step == pytest.approx(0.125**2 / (2 * smoothness), rel=0.05)


def row_smoothness():
    """The theory's L bounds the mean square of one row's curvature, which is more than the mean's."""
    return math.sqrt(np.square(np.square(make_blobs(rows=10_000)[0]).sum(axis=1) / 4).mean()) + 0.02


@pytest.mark.parametrize("online", [False, True])
def test_spiders_estimate_stays_within_epsilon_until_it_stops(many_rows, online):
    epsilon, sigma = 0.03, 1.0
    step = (epsilon**2 / (2 * sigma) if online else epsilon) / row_smoothness()
    method = {"name": "spider", "epsilon": epsilon, "step": step} | ({"sigma": sigma} if online else {})
    with rig_of(on(many_rows, method)) as rig:
        server, loss, errors = rig.rounds.algorithm, rig.experiment.task.loss(None), []
        while not server.parts.optimiser.finished(server):
            before = server.state.x.copy()
            rig.play()
            errors.append(np.square(server.state.rows[0] - loss.minibatch(before, None, 0)).sum())
            assert np.linalg.norm(server.state.x - before) == pytest.approx(
                0 if server.parts.optimiser.finished(server) else step
            )
        assert len(errors) > 50 and max(errors) <= epsilon**2
        assert (
            np.linalg.norm(server.state.rows[0]) <= 2 * epsilon
            and np.linalg.norm(loss.minibatch(server.state.x, None, 0)) <= 3 * epsilon
        )


def test_spiders_cost_grows_more_slowly_than_sgds(tmp_path):
    """The bounds are for the worst case, so the objective is as flat as can be: a slope of 3 epsilon."""
    (tmp_path / "slope.py").write_text(
        "import numpy as np\n"
        "class Slope:\n"
        "    dim = 1\n"
        "    def __init__(self, slope): self.slope = slope\n"
        "    def loss(self, x, batch): return 0.0\n"
        "    def gradient(self, x, batch): return [self.slope + batch.features.mean()]\n"
    )
    noise = np.random.default_rng(0).normal(size=(20_000, 1))
    np.savez(tmp_path / "noise.npz", x=noise - noise.mean(), y=np.arange(20_000) % 2)

    def cost(name, epsilon):
        """Gradients for each unit by which the loss falls, with the steps and batches of each theory."""
        online = {"epsilon": epsilon, "sigma": 1.0, "step": epsilon**2 / 2}
        method = {"name": name} | (online if name == "spider" else {"batch": 1, "step": epsilon**2})
        model = {"kind": "numpy", "factory": f"{tmp_path}/slope.py:Slope", "options": {"slope": 4 * epsilon}}
        data = {"train": tmp_path / "noise.npz", "standardize": False}
        result = byzwire.run(
            on(None, method, model=model, data=data, rounds=1600, eval_every=1600), simulate=True
        )
        return result.summary["gradient_evaluations"] / (-4 * epsilon * result.model["weight"][0])

    for name, power in [("spider", 3), ("sgd", 4)]:
        assert math.log(cost(name, 0.05) / cost(name, 0.2), 4) == pytest.approx(power, abs=0.25)


def test_spider_stops_at_a_saddle_that_sfo_plus_and_noisy_sgd_leave(tmp_path):
    (tmp_path / "saddle.py").write_text(SADDLE)

    def end(method, seed=0):
        table = ALONE | {"model": {"kind": "numpy", "factory": f"{tmp_path}/saddle.py:Saddle"}, "seed": seed}
        return byzwire.run(table | {"method": method, "rounds": 2000}, simulate=True)

    spider = {"name": "spider", "step": 0.005}
    stopped = end(spider)
    assert stopped.summary["rounds"] == 1 and not stopped.model["weight"].any()
    assert not end({"name": "sgd", "step": 0.05}).model["weight"].any()
    for method in (spider | {"escape": True}, {"name": "sgd", "step": 0.05, "noise": 0.05}):
        ends = np.array([end(method, seed).model["weight"] for seed in range(6)])
        np.testing.assert_allclose(abs(ends), [[0, 1]] * 6, atol=0.03)
        assert set(np.sign(ends[:, 1])) == {-1, 1}
    assert "no negative curvature" in end(spider | {"escape": True}).summary["reason"]


def noisy_optimum(method, **changes):
    """Workers whose minima lie far apart, so that their gradients stay large at the common one."""
    model = {"kind": "quadratic", "dim": 256, "spread": 3}
    return (
        quadratic(256, model=model, defense={"chain": "mean"}, rounds=600, precision="float64")
        | {"method": method}
        | changes
    )


def test_ecq_sgd_ends_nearer_the_optimum_than_qsgd_with_the_same_bits():
    options = {"step": 0.02, "uplink": {"name": "qsgd", "levels": 15}}
    ecq, qsgd = (
        byzwire.run(noisy_optimum(options | {"name": n}), simulate=True).summary for n in ("ecq-sgd", "sgd")
    )
    assert ecq["grad_norm_sq"] < 0.7 * qsgd["grad_norm_sq"]
    assert ecq["bytes"]["message"]["up"] == pytest.approx(qsgd["bytes"]["message"]["up"], rel=1e-3)


@pytest.mark.parametrize(("alpha", "stable"), [(None, True), (0.4, True), (0.6, False)])
def test_ecq_sgds_error_is_bounded_just_where_the_condition_holds(alpha, stable):
    method = {"name": "ecq-sgd", "step": 1e-30, "uplink": {"name": "rand-k", "ratio": 0.25}, "alpha": alpha}
    with rig_of(noisy_optimum(method, workers=1, model={"kind": "quadratic", "dim": 50_000})) as rig:
        rig.play(rounds=30)
        alpha = rig.experiment.plan.method.alpha
        factors = [a**2 * 3 + (0.9 - a) ** 2 for a in (alpha, *np.linspace(0, 1, 41))]
        assert (
            (factors[0] < 1) == stable == (np.square(rig.participants[0].algorithm.state.error).mean() < 10)
        )
        assert (alpha == 0.225) == (factors[0] <= min(factors) + 1e-12)


def test_double_squeeze_loses_nothing_in_the_end():
    link = {"name": "top-k", "k": 20}
    with rig_of(noisy_optimum({"name": "double-squeeze", "step": 0.05, "uplink": link})) as rig:
        server, loss, total = rig.rounds.algorithm, rig.experiment.task.loss(None), 0
        for _ in range(40):
            total += loss.minibatch(server.state.x, None, 0)
            rig.play()
            errors = server.pending.taken_from(server.downlink.v) + np.mean(
                [one.algorithm.state.error for one in rig.participants], axis=0
            )
            np.testing.assert_allclose(server.state.x - 0.05 * errors, -0.05 * total, atol=1e-12)
        assert abs(errors).max() > 0.1


@pytest.mark.parametrize("name", ["sgd", "ecq-sgd", "double-squeeze"])
def test_a_median_of_sparse_messages_is_reported_as_a_stall(name, caplog):
    table = quadratic(1000, workers=9, rounds=20) | {
        "method": {"name": name, "uplink": {"name": "rand-k", "k": 20}}
    }
    assert byzwire.run(table | {"defense": {"chain": "mean"}}, simulate=True).summary["reason"] is None
    assert "stalled" in byzwire.run(table | {"defense": {"chain": "median"}}, simulate=True).summary["reason"]
    assert "use byz-ef21-sgdm" in caplog.text
