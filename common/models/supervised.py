"""What the models that learn from rows of data share: each worker's loss, and the true objective."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from byzwire.common.arrays import Floats, Indices
from byzwire.common.component import settled
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.errors import InputError
from byzwire.common.models.base import Loss, Scores, Task
from byzwire.common.models.penalty import Penalty

Measurement = tuple[Floats, float, float | None]  # The gradient, the loss and the accuracy.


class SupervisedTask(Task):
    def __init__(self, data: Dataset, penalty: Penalty, penalised: int) -> None:
        """The penalty is on the first `penalised` parameters."""
        self.data = data
        self.penalty = penalty
        self.penalised = penalised

    @abstractmethod
    def measure(self, x: Floats, examples: Examples, rows: Indices, key: int, scored: bool) -> Measurement:
        """The means over `rows`, with no penalty. Only the gradient need be right unless it is `scored`."""

    def score(self, x: Floats, examples: Examples) -> tuple[float, float | None]:
        return self.measure(x, examples, examples.rows, 0, True)[1:]

    def own_examples(self, worker: int | None) -> Examples:
        return settled(self.data.train if worker is None or self.data.private else self.data.shards[worker])

    def loss(self, worker: int | None) -> Loss:
        return SupervisedLoss(self, self.own_examples(worker))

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
            grad_norm_sq=float(np.square(gradient / len(shards)).sum()),
            train_accuracy=None if accuracy is None else correct / sum(shard.rows.size for shard in shards),
        )


class SupervisedLoss(Loss):
    def __init__(self, task: SupervisedTask, examples: Examples) -> None:
        self.rows = examples.rows.size
        self._task = task
        self._examples = examples

    def gradient_on(self, x: Floats, places: Indices | None, key: int) -> Floats:
        task, rows = self._task, self._examples.rows
        gradient = task.measure(x, self._examples, rows if places is None else rows[places], key, False)[0]
        task.penalty.add_gradient(x[: task.penalised], gradient)
        return gradient

    def flipped(self) -> Loss:
        if not self._task.data.classes:
            raise InputError("attack: label-flip needs data with classes")
        labels = len(self._task.data.classes) - 1 - self._examples.labels
        return type(self)(self._task, replace(self._examples, labels=labels))


class RandomLoss(SupervisedLoss):
    RANDOM = True
