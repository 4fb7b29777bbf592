"""What the models that learn from rows of data share: each worker's loss, and the true objective."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from byzwire.common.data.binary import from_arrays
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.data.features import Features
from byzwire.common.data.loading import prepared
from byzwire.common.models.base import Loss, Task
from byzwire.common.models.penalty import Penalty
from byzwire.common.numerics import Array, Floats, Indices, squared_norm
from byzwire.common.storage.results import Scores

Measurement = tuple[Floats, float, float | None]  # The gradient, the loss and the accuracy.


class SupervisedLoss(Loss):
    def __init__(self, task: "SupervisedTask", examples: Examples) -> None:
        self.rows, self.is_random = examples.rows.size, task.is_random
        self._task = task
        self._examples = examples

    def gradient_on(self, x: Floats, places: Indices | None, key: int) -> Floats:
        if places is None:
            return self._task.whole_gradient(x, self._examples, key)
        return self._task.gradient(x, self._examples, self._examples.rows[places], key)

    def value_on(self, x: Floats, places: Indices | None, key: int) -> float:
        task, rows = self._task, self._examples.rows
        value = task.value(x, self._examples, rows if places is None else rows[places], key)
        return value + task.penalty.value(x[: task.penalised])

    def flipped(self) -> Loss:
        """Only attackers flip, and they hold all the rows."""
        task = self._task
        return SupervisedLoss(task, task.flipped_train) if task.data.classes else super().flipped()

    def on_changed_data(self, change: Callable[[Features, Array], tuple[Features, Array]]) -> Loss:
        own, data, dtype = self._examples, self._task.data, self._task.parameters.dtype
        if not data.layout:
            return super().on_changed_data(change)
        features, labels = change(own.features[own.rows], own.labels[own.rows])
        changed = from_arrays("the poisoned data", features, np.asarray(labels))
        changed.require_finite(dtype)
        places = [*map(float, range(len(data.classes)))]
        return SupervisedLoss(self._task, prepared(changed, data.layout, places, None, dtype))


class SupervisedTask(Task):
    is_random = True

    def __init__(self, data: Dataset, penalty: Penalty, penalised: int) -> None:
        """The penalty is on the first `penalised` parameters."""
        self.data = data
        self.penalty = penalty
        self.penalised = penalised
        self._latest: dict[int, tuple[Floats, Floats]] = {}

    @abstractmethod
    def measure(self, x: Floats, examples: Examples, rows: Indices, key: int, scored: bool) -> Measurement:
        """The means over `rows`, with no penalty. Only the gradient need be right unless it is `scored`."""

    @abstractmethod
    def value(self, x: Floats, examples: Examples, rows: Indices, key: int) -> float:
        """The mean loss as in training, with no penalty."""

    def score(self, x: Floats, examples: Examples) -> tuple[float, float | None]:
        return self.measure(x, examples, examples.rows, 0, True)[1:]

    def own_examples(self, worker: int | None) -> Examples:
        assert self.data.train, "the server of private data has no rows to train on"
        return self.data.train if worker is None or self.data.private else self.data.shards[worker]

    def loss(self, worker: int | None) -> Loss:
        return SupervisedLoss(self, self.own_examples(worker))

    @cached_property
    def flipped_train(self) -> Examples:
        train = self.own_examples(None)
        return replace(train, labels=len(self.data.classes) - 1 - train.labels)

    def gradient(self, x: Floats, examples: Examples, rows: Indices, key: int) -> Floats:
        gradient = self.measure(x, examples, rows, key, False)[0]
        self.penalty.add_gradient(x[: self.penalised], gradient)
        return gradient

    def whole_gradient(self, x: Floats, examples: Examples, key: int) -> Floats:
        """Attackers, and workers on a shared split, hold the same rows, and in one process share this."""
        if self.is_random or examples.rows is not self.own_examples(None).rows or self.data.private:
            return self.gradient(x, examples, examples.rows, key)
        known = self._latest.get(id(examples))
        if not known or not np.array_equal(known[0], x):
            known = self._latest[id(examples)] = x.copy(), self.gradient(x, examples, examples.rows, key)
        return known[1].copy()

    def evaluate(self, x: Floats) -> Scores:
        weights, scores = x[: self.penalised], Scores()
        if self.data.test:
            loss, accuracy = self.score(x, self.data.test)
            scores = Scores(loss + self.penalty.value(weights), test_accuracy=accuracy)
        if self.data.private:
            return scores
        shards = self.data.shards[:1] if self.data.shards[0] is self.data.shards[-1] else self.data.shards
        gradient, loss, correct, accuracy = np.zeros(self.dim), 0.0, 0, None
        for shard in shards:
            shard_gradient, shard_loss, accuracy = self.measure(x, shard, shard.rows, 0, True)
            self.penalty.add_gradient(weights, shard_gradient)
            gradient += shard_gradient
            loss, correct = loss + shard_loss, correct + round((accuracy or 0) * shard.rows.size)
        return replace(
            scores,
            loss=loss / len(shards) + self.penalty.value(weights),
            grad_norm_sq=squared_norm(gradient) / len(shards) ** 2 if self.has_gradient else None,
            train_accuracy=None if accuracy is None else correct / sum(shard.rows.size for shard in shards),
        )
