"""`byzwire.minimize` and `byzwire audit`."""

import json
import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

import byzwire
from byzwire import InputError
from byzwire.auditing.descent import Descent
from byzwire.auditing.evasion import EVASIONS
from byzwire.cli import demo

VARIANTS = [{"method": m, "descent_checking": dc} for m in ("plain", "gauss", "diag") for dc in (False, True)]


@pytest.mark.parametrize("conditioning", [1, 1e6])
def test_with_the_true_hessian_a_quadratic_shrinks_by_one_minus_eta(conditioning):
    rng, d, b, steps = np.random.default_rng(0), 20, 10, 3
    basis = np.linalg.qr(rng.normal(size=(d, d)))[0]
    hessian, eta = basis * np.geomspace(1, conditioning, d) @ basis.T, b / (b + d + 1)
    options = {"hessian": hessian, "step": eta, "batch": b, "mu": 1e-6, "budget": 1 + steps * (b + 1)}
    runs = [
        byzwire.minimize(lambda x: ((x @ hessian) * x).sum(axis=1) / 2, np.ones(d), seed=n, **options)
        for n in range(600)
    ]
    values = np.array([[value for _, value in run.history] for run in runs]).mean(axis=0)
    np.testing.assert_allclose(values[1:] / values[:-1], [1 - eta] * steps, rtol=0.025)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_every_variant_descends_within_its_bounds_and_its_budget(variant):
    asked = []

    def bowl(points):
        asked.append(len(points))
        return (np.arange(1, 7).reshape(2, 3) * (points - 1) ** 2).sum(axis=(1, 2))

    found = byzwire.minimize(bowl, np.zeros((2, 3)), bounds=(-1, [2, 2, 0.5]), budget=20_000, **variant)
    assert found.queries == sum(asked) <= 20_000 and found.value == bowl(found.x[None])[0]
    np.testing.assert_allclose(found.x, [[1, 1, 0.5]] * 2, atol=0.1)


@pytest.mark.parametrize("method", ["gauss", "diag"])
def test_memory_is_a_few_batches(method):
    d, b = 150_000, 10
    tracemalloc.start()
    found = byzwire.minimize(
        lambda x: np.einsum("ij,ij->i", x, x), np.ones(d), method=method, batch=b, budget=60, step=1e-5
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found.history) > 3 and peak < 10 * d * b * 8


def test_gauss_draws_its_directions_by_the_inverse_root_of_its_formula():
    d, b, mu, weights = 7, 4, 0.1, np.arange(1.0, 8)
    search = Descent(method="gauss", batch=b, mu=mu).search(np.zeros(d), np.asarray, np.random.default_rng(3))
    next(search)
    curvature_probes = search.send(np.zeros(1))
    probes = search.send(curvature_probes**2 @ weights / 2)
    first, second = np.random.default_rng(3).standard_normal((2, b, d))
    sample = first.T * (first**2 @ weights / 2) @ first / b
    values, vectors = np.linalg.eigh(sample + 0.1 * np.linalg.norm(sample, 2) * np.eye(d))
    np.testing.assert_allclose(probes / mu, second @ (vectors / np.sqrt(values) @ vectors.T))


def test_descent_checking_adds_directions_up_to_its_cap():
    asked = []
    byzwire.minimize(
        lambda x: asked.append(len(x)) or [len(asked)] * len(x), [0.0, 0], descent_checking=True, budget=256
    )
    assert asked == [1, *[50, 1] * 5]
    search = Descent(descent_checking=True, batch=2, cap=4, mu=1e-9).search(
        np.zeros(2), np.asarray, np.random.default_rng(0)
    )
    next(search)
    centres = [search.send(np.array(values)) for values in ([0.0], [1e-9] * 2, [1.0], [1e-9] * 2, [1.0])][::2]
    assert [abs(points).max() < 1e-6 for points in centres] == [True, True, False]


class Linear:
    """Every example is the same distance from the boundary, so one radius is the exact bound for all."""

    def __init__(self, d=30, count=6, margin=2.0):
        rng = np.random.default_rng(0)
        self.w, self.asked, self.labels = rng.normal(size=d), [], np.arange(count) % 2
        x = rng.normal(size=(count, d))
        self.x = x + np.outer(margin * (2 * self.labels - 1) - x @ self.w, self.w) / (self.w @ self.w)
        self.bound, self.distance = margin / abs(self.w).sum(), margin / np.linalg.norm(self.w)

    def __call__(self, points):
        self.asked.append(len(points))
        return np.c_[np.zeros(len(points)), points @ self.w]


@pytest.mark.parametrize("attack", EVASIONS.members)
def test_on_a_linear_model_each_attack_fails_below_the_bound_and_succeeds_a_quarter_above(attack):
    model = Linear()
    below = byzwire.audit(
        model, model.x, model.labels, radius=0.999 * model.bound, attacks=attack, budget=3000
    )
    assert below.summary[attack]["success_rate"] == 0 and below.summary[attack]["median_queries"] is None
    assert max(outcome.queries for outcome in below.outcomes[attack]) <= 3000
    assert min(outcome.nearest for outcome in below.outcomes[attack]) >= model.distance * (1 - 1e-6)

    model.asked.clear()
    radius = 1.25 * model.bound
    above = byzwire.audit(model, model.x, model.labels, radius=radius, attacks=attack, budget=20_000)
    for outcome, x, label in zip(above.outcomes[attack], model.x, model.labels, strict=True):
        assert abs(outcome.adversarial - x).max() <= radius and (outcome.adversarial @ model.w > 0) != label
    assert sum(model.asked) == 6 + sum(outcome.queries for outcome in above.outcomes[attack])
    assert np.mean(model.asked) > 3


def test_labels_alone_bring_the_evolutionary_attack_within_a_quarter_of_the_least_distance():
    model = Linear()
    for rows in (slice(None), slice(1)):  # With one example, it must find a start for itself.
        result = byzwire.audit(
            lambda x: model(x).argmax(axis=1), model.x[rows], model.labels[rows], radius=0.5 * model.bound
        )
        assert list(result.outcomes) == ["evolutionary"]
        assert all(1 <= one.nearest / model.distance <= 1.25 for one in result.outcomes["evolutionary"])


def test_a_targeted_audit_of_probabilities_within_a_range():
    rng = np.random.default_rng(0)
    weights, x = rng.normal(size=(20, 4)), rng.random((12, 4, 5)).round()

    def predict(points):
        return softmax(points.reshape(-1, 20) @ weights, axis=1)

    labels = predict(x).argmax(axis=1)
    wrong = np.r_[(labels[0] + 1) % 4, labels[1:]]
    result = byzwire.audit(predict, x, wrong, radius=0.6, bounds=(0, 1), targets=2, budget=5000)
    for name, outcomes in result.outcomes.items():
        assert [one.index for one in outcomes] == [n for n in range(1, 12) if labels[n] != 2]
        won = [one for one in outcomes if one.adversarial is not None]
        points = np.array([one.adversarial for one in won])
        assert len(won) > 3 and (predict(points).argmax(axis=1) == 2).all(), name
        assert (
            points.min() >= 0
            and points.max() <= 1
            and abs(points - x[[one.index for one in won]]).max() <= 0.6
        )
        assert result.summary[name]["median_queries"] == np.median([one.queries for one in won])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"radius": 0}, "above 0"),
        ({"bounds": (0, 1)}, "within the bounds"),
        ({"attacks": "zo"}, "did you mean zoo"),
        ({"attacks": {"name": "zoo", "step": -1}}, "step: expected greater"),
        ({"predict": lambda x: x[:, 0]}, "give a score or a probability"),
        ({"predict": lambda x: x[:, 0] > 0, "attacks": "zoo"}, "needs scores"),
        ({"labels": 1 - Linear().labels}, "no input is classified correctly"),
    ],
)
def test_what_cannot_be_audited(changes, cause):
    model = Linear()
    with pytest.raises(InputError, match=cause):
        byzwire.audit(**{"predict": model, "inputs": model.x, "labels": model.labels, "radius": 1} | changes)


@pytest.mark.lowest
@pytest.mark.slow
def test_the_command(processes, tmp_path):
    byzwire.run(demo.FILE, tmp_path / "run", simulate=True)
    output = processes.start("audit", "run", "--examples", 6, "--radius", 0.25, "--budget", 4000).succeed()
    out = tmp_path / "run/audit-untargeted-0.25"
    figures, arrays = (
        json.loads((out / "audit.json").read_text())["attacks"],
        np.load(out / "adversarial.npz"),
    )
    assert list(figures) == list(EVASIONS.members) and all(name in output for name in figures)
    assert figures["zoha-diag-dc"]["success_rate"] == 1
    for name, row in figures.items():
        won = ~np.isnan(arrays[name]).any(axis=(1, 2))
        assert won.sum() == round(row["success_rate"] * row["examples"])
        if won.any():
            assert (byzwire.load(tmp_path / "run").predict(arrays[name][won]) != arrays["y"][won]).all()
            assert abs(arrays[name] - arrays["x"])[won].max() <= 4 and arrays[name][won].min() >= 0
    assert all((out / name).read_bytes().startswith(b"\x89PNG") for name in ("success.png", "examples.png"))
    assert "not one of the data's labels" in processes.refused("audit", "run", "--target", "cat")
