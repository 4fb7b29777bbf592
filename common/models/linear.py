"""Logistic and softmax regression. The intercepts come last in x, and are not regularised."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from byzwire.common.components import FilePath, setting
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.data.features import Features
from byzwire.common.data.scaling import Scaling
from byzwire.common.errors import InputError
from byzwire.common.models.base import Classifier, Model, Task
from byzwire.common.models.linear_kernels import mean_gradient
from byzwire.common.models.saved import SavedModel
from byzwire.common.models.supervised import Measurement, SupervisedTask
from byzwire.common.numerics import (
    Array,
    DType,
    Floats,
    Indices,
    ParameterSpec,
    squared_norm,
    subset,
    uniform,
)

_POWER_ITERATIONS = 20
_CURVATURE_ROWS = 20_000
_TRIAL_ROWS = 2000
_TRIAL_STEPS = 60


def _classifier(tensors: Mapping[str, Array], dtype: DType) -> Classifier:
    weight, bias = np.atleast_2d(tensors["weight"]).astype(dtype), tensors.get("bias", 0.0)

    def scores(features: Features) -> Floats:
        found = features @ weight.T + bias
        return np.hstack([np.zeros_like(found), found]) if len(weight) == 1 else np.asarray(found)

    return scores


class Linear(Model):
    """Logistic regression for two classes, and softmax regression for more."""

    kind: str = "linear"
    init: float | FilePath = 0.0
    intercept: bool = setting(True, "Add intercepts, which are not regularised.")

    def resolve(self, data: Dataset | None) -> Model:
        if not (data and data.classes):
            raise InputError("data.regression: the linear models are classifiers; use a numpy or torch model")
        if self.kind != "linear":
            return self
        kind = Logistic if len(data.classes) == 2 else Softmax
        return kind(**self.model_dump(exclude={"kind"}))

    def bind(self, data: Dataset | None, dtype: DType, honest: int, key: int) -> Task:
        assert data is not None
        return LinearTask(self, data, self._outputs(len(data.classes)), dtype)

    def _outputs(self, classes: int) -> int:
        return classes

    def classifier(self, saved: SavedModel, dtype: DType, batch: int) -> Classifier:
        return _classifier(saved.tensors, np.dtype(np.float64))


class Softmax(Linear):
    kind: str = "softmax"


class Logistic(Linear):
    """Two classes and one score, which is that of the larger label."""

    kind: str = "logistic"

    def _outputs(self, classes: int) -> int:
        if classes != 2:
            raise InputError(f'model.kind: logistic needs 2 classes, not {classes}; use "softmax"')
        return 1


class LinearTask(SupervisedTask):
    is_random = False

    def __init__(self, model: Linear, data: Dataset, outputs: int, dtype: DType) -> None:
        shapes = {"weight": (outputs, data.width) if outputs > 1 else (data.width,)}
        self.parameters = ParameterSpec(shapes | ({"bias": (outputs,)} if model.intercept else {}), dtype)
        super().__init__(data, model.penalty, outputs * data.width)
        self._outputs, self._shape, self._dtype = outputs, (outputs, data.width), dtype

    def measure(self, x: Floats, examples: Examples, rows: Indices, key: int, scored: bool) -> Measurement:
        out, features = np.empty(x.size, self._dtype), examples.for_kernels
        loss, accuracy = mean_gradient(features, examples.labels, rows, x, *self._shape, scored, out)
        return out, loss, accuracy

    def value(self, x: Floats, examples: Examples, rows: Indices, key: int) -> float:
        return mean_gradient(examples.for_kernels, examples.labels, rows, x, *self._shape, True, x[:0])[0]

    def score(self, x: Floats, examples: Examples) -> tuple[float, float | None]:
        features, labels = examples.for_kernels, examples.labels
        return mean_gradient(features, labels, examples.rows, x, *self._shape, True, x[:0])

    def classifier_at(self, x: Floats) -> Classifier:
        return _classifier(self.tensors(x), self._dtype)

    def _sample(self, most: int) -> tuple[Examples, Indices]:
        train = self.own_examples(None)
        return train, train.rows[subset(0, train.rows.size, min(train.rows.size, most))]

    def smoothness(self) -> float:
        return self._curvature + self.penalty.strength

    def flattening(self) -> float:
        """The cross-entropy bounds its own curvature, so this is how far a short trial brings the loss down.

        It is a power of two, so that machines whose arithmetic differs in the last bits agree on it.
        """
        train, rows = self._sample(_TRIAL_ROWS)
        x = ahead = np.zeros(self.dim, self._dtype)
        for count in range(_TRIAL_STEPS):  # Nesterov's method.
            gradient = self.measure(ahead, train, rows, 0, False)[0]
            self.penalty.add_gradient(ahead[: self.penalised], gradient)
            x, before = ahead - gradient / self.smoothness(), x
            ahead = x + count / (count + 3) * (x - before)
        left = self.measure(x, train, rows, 0, True)[1] / math.log(len(self.data.classes))
        factor = self.smoothness() / (left * self._curvature + self.penalty.strength + 1e-300)
        return next((power for power in (8.0, 4.0, 2.0) if factor * math.sqrt(2) > power), 1.0)

    @cached_property
    def _curvature(self) -> float:
        """Power iteration on the features' second moment, times the most that the loss can bend a score."""
        train, rows = self._sample(_CURVATURE_ROWS)
        no_labels = np.full_like(train.labels, -1)
        direction = uniform(0, self.dim // self._outputs).astype(self._dtype)
        largest = math.sqrt(squared_norm(direction))
        for _ in range(_POWER_ITERATIONS):
            if not 0 < largest < np.finfo(self._dtype).max:
                break
            direction /= largest
            mean_gradient(train.for_kernels, no_labels, rows, direction, 1, self.data.width, False, direction)
            largest = math.sqrt(squared_norm(direction))
        return largest * (0.25 if self._outputs == 1 else 0.5)

    def load(self, x: Floats, saved: SavedModel) -> None:
        """Keep the saved model's predictions, though this run may scale the features otherwise."""
        super().load(x, saved)
        views, none = self.tensors(x), Scaling(np.zeros(self.data.width), np.ones(self.data.width))
        old, new = saved.scaling or none, self.data.scaling or none
        if "bias" in saved.tensors and "bias" not in views:
            raise InputError(f"{saved.path} has an intercept; set model.intercept = true")
        if old.center.shape != none.center.shape or old.scale.shape != none.scale.shape:
            raise InputError(f"the scaling in {saved.path} is not of {self.data.width} features")
        shift = (views["weight"] * ((new.center - old.center) / old.scale)).sum(axis=-1)
        if "bias" in views:
            views["bias"][...] += shift
        elif np.any(shift):
            raise InputError(
                f"{saved.path} was trained on features centred otherwise, and the model has no intercept "
                "to make up for it; use the same data and data.standardize"
            )
        views["weight"][...] *= new.scale / old.scale
