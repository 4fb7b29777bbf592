import numpy as np
import pytest
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression

import byzwire
from byzwire.common.data.features import is_sparse
from support.experiments import make_blobs, prepare, quadratic, small, write_blobs

CASES = [
    (kind, classes, density) for kind, classes in [("logistic", 2), ("softmax", 4)] for density in (1, 0.2)
]


def exact(path, model, **changes):
    return small(path, model=model, precision="float64", **changes)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("regularizer", ["nonconvex", "l2", "none"])
@pytest.mark.parametrize(("kind", "classes", "density"), CASES)
def test_loss_and_gradient_match_the_formula(tmp_path, kind, classes, density, regularizer, intercept):
    features, labels = make_blobs(classes=classes, density=density)
    path = write_blobs(tmp_path / "data", classes=classes, density=density)
    model = {"kind": kind, "regularizer": regularizer, "strength": 0.3, "intercept": intercept}
    experiment = prepare(exact(path, model, workers=6))
    task = experiment.task
    assert is_sparse(experiment.data.train.features) == (density < 1)

    def logits(x):
        parts = task.tensors(x)
        scores = features @ np.atleast_2d(parts["weight"]).T + parts.get("bias", 0)
        return np.hstack([0 * scores, scores]) if kind == "logistic" else scores

    def objective(x):
        squares = task.tensors(x)["weight"] ** 2
        penalty = {"nonconvex": squares / (1 + squares), "l2": squares, "none": 0 * squares}[regularizer]
        return -special.log_softmax(logits(x), axis=1)[np.arange(240), labels].mean() + 0.15 * penalty.sum()

    x = np.random.default_rng(0).normal(size=task.dim)
    scores, gradient = task.evaluate(x), task.loss(None).minibatch(x, None, 0)
    assert scores.loss == pytest.approx(objective(x), rel=1e-12)
    assert scores.train_accuracy == (logits(x).argmax(axis=1) == labels).mean()
    assert scores.grad_norm_sq == pytest.approx(gradient @ gradient)
    np.testing.assert_allclose(gradient, optimize.approx_fprime(x, objective), atol=1e-6)
    assert np.isfinite(task.loss(0).minibatch(1e6 * x, None, 0)).all() and np.isfinite(
        task.evaluate(1e6 * x).loss
    )


@pytest.mark.parametrize(("kind", "classes", "density"), CASES)
def test_training_with_the_automatic_step_reaches_scikit_learns_optimum(tmp_path, kind, classes, density):
    path = write_blobs(tmp_path / "data", classes=classes, density=density)
    model = {"kind": kind, "regularizer": "l2", "strength": 0.05}
    table = exact(path, model, workers=6, method={}, defense={"chain": "mean"}, rounds=3000)
    result = byzwire.run(table | {"target_grad_norm_sq": 1e-14}, simulate=True)
    theirs = LogisticRegression(C=1 / (0.05 * 240), tol=1e-12).fit(
        *make_blobs(classes=classes, density=density)
    )
    assert result.summary["rounds"] < 3000
    np.testing.assert_allclose(result.model["weight"], theirs.coef_.squeeze(), atol=1e-4)
    shift = result.model["bias"].mean() if kind == "softmax" else 0  # It changes no probability.
    np.testing.assert_allclose(result.model["bias"] - shift, theirs.intercept_, atol=1e-4)


def test_the_objective_weighs_workers_equally_whatever_their_rows(tmp_path):
    features, labels = make_blobs(rows=9)
    table = exact(write_blobs(tmp_path / "data", rows=9), {"regularizer": "none", "intercept": False})
    table["data"]["split"] = "contiguous"
    losses = np.logaddexp(0, -(2 * labels - 1) * features.sum(axis=1))
    expected = np.mean([part.mean() for part in np.array_split(losses, 7)])
    assert prepare(table).task.evaluate(np.ones(12)).loss == pytest.approx(expected)


def test_smoothness_is_the_largest_curvature(blobs):
    features, _ = make_blobs()
    task = prepare(exact(blobs, {"strength": 0.1, "intercept": False})).task
    assert task.smoothness() == pytest.approx(np.linalg.norm(features, 2) ** 2 / 240 / 4 + 0.1, rel=0.05)


def test_the_quadratics_gradients_average_to_that_of_its_loss():
    task = prepare(quadratic(9, precision="float64")).task
    x = np.random.default_rng(0).normal(size=9)
    gradients = np.array([task.loss(worker).minibatch(x, None, 0) for worker in range(4)])
    assert gradients.std(axis=0).min() > 0
    np.testing.assert_allclose(
        gradients.mean(axis=0), optimize.approx_fprime(x, lambda x: task.evaluate(x).loss), atol=1e-6
    )


def test_a_saved_model_keeps_its_predictions_as_a_start_under_another_scaling(blobs, tmp_path):
    table = exact(blobs, {"regularizer": "none"}, data={"train": blobs, "standardize": True})
    first = byzwire.run(table, tmp_path / "a", simulate=True)
    for standardize in (True, False):
        table["model"]["init"], table["data"]["standardize"] = tmp_path / "a/model.safetensors", standardize
        assert byzwire.run(table, simulate=True).history[0]["loss"] == pytest.approx(first.summary["loss"])
    table["model"]["kind"] = "softmax"
    with pytest.raises(byzwire.InputError, match=r"model.init: .* shape \(2, 12\)"):
        byzwire.run(table, simulate=True)
