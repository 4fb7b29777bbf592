"""Logistic and softmax regression. The intercepts come last in x, and are not regularised."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from byzwire.common.arrays import Array, DType, Floats, Indices
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.errors import InputError
from byzwire.common.models.base import Loss, Model, Scores, Task
from byzwire.common.models.linear_kernels import mean_gradient
from byzwire.common.streams import subset, uniform

_POWER_ITERATIONS = 20
_CURVATURE_ROWS = 20_000


class Softmax(Model):
    kind: str = "softmax"
    intercept: bool = True

    def bind(self, data: Dataset | None, dtype: DType, honest: int, key: int) -> Task:
        assert data is not None
        return LinearTask(self, data, self._outputs(len(data.classes)), dtype)

    def _outputs(self, classes: int) -> int:
        return classes


class Logistic(Softmax):
    """Two classes and one score, which is that of the larger label."""

    kind: str = "logistic"

    def _outputs(self, classes: int) -> int:
        if classes != 2:
            raise InputError(
                f'model.kind: logistic needs 2 classes, and the data has {classes}; use "softmax"'
            )
        return 1


class LinearTask(Task):
    def __init__(self, model: Softmax, data: Dataset, outputs: int, dtype: DType) -> None:
        self.data = data
        self.dim = outputs * (data.width + model.intercept)
        self._outputs = outputs
        self._weights = outputs * data.width
        self._penalty = model.penalty
        self._dtype = dtype

    def measure(
        self, examples: Examples, rows: Indices, x: Floats, scored: bool
    ) -> tuple[Floats, float, float]:
        """The regularised gradient over `rows`, and if `scored` the bare loss and the accuracy."""
        gradient = np.empty(self.dim, self._dtype)
        loss, accuracy = mean_gradient(
            examples.features, examples.labels, rows, x, self._outputs, self.data.width, scored, gradient
        )
        self._penalty.add_gradient(x[: self._weights], gradient)
        return gradient, loss, accuracy

    def loss(self, worker: int | None) -> Loss:
        examples = self.data.train if worker is None or self.data.private else self.data.shards[worker]
        assert examples is not None
        return LinearLoss(self, examples)

    def evaluate(self, x: Floats) -> Scores:
        test = self.data.test
        scores = Scores()
        if test:
            _, loss, accuracy = self.measure(test, test.rows, x, scored=True)
            scores = Scores(loss + self._penalty.value(x[: self._weights]), test_accuracy=accuracy)
        if self.data.private:
            return scores
        shards = self.data.shards[:1] if self.data.shards[0] is self.data.shards[-1] else self.data.shards
        gradient, loss, correct = np.zeros(self.dim), 0.0, 0
        for shard in shards:
            shard_gradient, shard_loss, accuracy = self.measure(shard, shard.rows, x, scored=True)
            gradient += shard_gradient
            loss, correct = loss + shard_loss, correct + round(accuracy * shard.rows.size)
        return replace(
            scores,
            loss=loss / len(shards) + self._penalty.value(x[: self._weights]),
            grad_norm_sq=float(np.square(gradient / len(shards)).sum()),
            train_accuracy=correct / sum(shard.rows.size for shard in shards),
        )

    def smoothness(self) -> float:
        """Power iteration on the features' second moment, times the most that the loss can bend a score."""
        train = self.data.train
        assert train is not None
        rows = train.rows[subset(0, train.rows.size, min(train.rows.size, _CURVATURE_ROWS))]
        no_labels = np.full_like(train.labels, -1)
        direction = uniform(0, self.dim // self._outputs).astype(self._dtype)
        largest = math.sqrt(np.square(direction, dtype=float).sum())
        for _ in range(_POWER_ITERATIONS):
            if not 0 < largest < np.finfo(self._dtype).max:
                break
            direction /= largest
            mean_gradient(train.features, no_labels, rows, direction, 1, self.data.width, False, direction)
            largest = math.sqrt(np.square(direction, dtype=float).sum())
        return largest * (0.25 if self._outputs == 1 else 0.5) + self._penalty.strength

    def tensors(self, x: Floats) -> Mapping[str, Array]:
        weight, bias = x[: self._weights], x[self._weights :]
        weight = weight if self._outputs == 1 else weight.reshape(self._outputs, -1)
        return {"weight": weight, "bias": bias} if bias.size else {"weight": weight}


class LinearLoss(Loss):
    def __init__(self, task: LinearTask, examples: Examples) -> None:
        self._task = task
        self._examples = examples

    def _gradient(self, x: Floats, rows: Indices) -> Floats:
        self.evaluations += rows.size
        return self._task.measure(self._examples, rows, x, False)[0]

    def gradient(self, x: Floats) -> Floats:
        return self._gradient(x, self._examples.rows)

    def difference(self, new: Floats, old: Floats, batch: int, key: int) -> Floats:
        rows = self._examples.rows
        if batch < rows.size:
            rows = rows[subset(key, rows.size, batch)]
        difference = self._gradient(new, rows)
        difference -= self._gradient(old, rows)
        return difference

    def flipped(self) -> Loss:
        labels = len(self._task.data.classes) - 1 - self._examples.labels
        return LinearLoss(self._task, replace(self._examples, labels=labels))
