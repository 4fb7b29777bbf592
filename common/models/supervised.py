"""What the models that learn from rows of data share: each worker's loss, and the true objective."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from byzwire.common.data.binary import from_arrays
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.data.features import Features, values_of
from byzwire.common.data.labels import text_of
from byzwire.common.data.loading import prepared
from byzwire.common.errors import InputError
from byzwire.common.models.base import NO_CLASSES, NO_ROWS, Classifier, Loss, Task
from byzwire.common.models.penalty import Penalty
from byzwire.common.numerics import Array, Floats, Indices, squared_norm
from byzwire.common.storage.results import Scores, Summary

_PREDICTED_VALUES = 1 << 22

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
        return self._task.loss_on(self._task.flipped_train)

    def on_changed_data(self, change: Callable[[Features, Array], tuple[Features, Array]]) -> Loss:
        return self._task.loss_on(self._task.poisoned(self._examples, change))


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
        return self.loss_on(self.own_examples(worker))

    def loss_on(self, examples: Examples) -> Loss:
        return SupervisedLoss(self, examples)

    @cached_property
    def flipped_train(self) -> Examples:
        if not self.data.classes:
            raise InputError(NO_CLASSES)
        train = self.own_examples(None)
        return replace(train, labels=len(self.data.classes) - 1 - train.labels)

    def poisoned(
        self, own: Examples, change: Callable[[Features, Array], tuple[Features, Array]]
    ) -> Examples:
        data, dtype = self.data, self.parameters.dtype
        if not data.layout:
            raise InputError(NO_ROWS)
        features, labels = change(own.features[own.rows], own.labels[own.rows])
        changed = from_arrays("the poisoned data", features, np.asarray(labels))
        changed.require_finite(dtype)
        return prepared(changed, data.layout, [*map(float, range(len(data.classes)))], None, dtype)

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

    @cached_property
    def scored_shards(self) -> list[Examples]:
        shards = self.data.shards
        return shards[:1] if shards[0] is shards[-1] else shards

    def evaluate(self, x: Floats) -> Scores:
        figures: dict[str, float | None] = {}
        for name, examples in (("test", self.data.test), ("validation", self.data.validation)):
            if examples:
                figures[f"{name}_loss"], figures[f"{name}_accuracy"] = self.score(x, examples)
        accuracy = figures.pop("test_accuracy", None)
        others = {name: value for name, value in figures.items() if value is not None}
        if not self.data.private:
            scores = self.objective(x, with_gradient=self.tracks_gradient)
        elif (loss := others.get("validation_loss", others.get("test_loss"))) is not None:
            scores = Scores(loss + self.penalty.value(x[: self.penalised]))
        else:
            scores = Scores()
        return replace(scores, test_accuracy=accuracy, others=others)

    def objective(self, x: Floats, *, with_gradient: bool) -> Scores:
        """The mean of the honest workers' losses."""
        weights, shards = x[: self.penalised], self.scored_shards
        gradient, loss, correct, accuracy = np.zeros(self.dim if with_gradient else 0), 0.0, 0, None
        for shard in shards:
            if with_gradient:
                shard_gradient, shard_loss, accuracy = self.measure(x, shard, shard.rows, 0, True)
                self.penalty.add_gradient(weights, shard_gradient)
                gradient += shard_gradient
            else:
                shard_loss, accuracy = self.score(x, shard)
            loss, correct = loss + shard_loss, correct + round((accuracy or 0) * shard.rows.size)
        return Scores(
            loss / len(shards) + self.penalty.value(weights),
            squared_norm(gradient) / len(shards) ** 2 if with_gradient and self.has_gradient else None,
            None if accuracy is None else correct / sum(shard.rows.size for shard in shards),
        )

    @property
    def recall_set(self) -> Examples | None:
        return self.data.test or self.data.validation or self.data.train

    def classifier_at(self, x: Floats) -> Classifier | None:
        return None

    def predictions(self, x: Floats, examples: Examples) -> tuple[Indices, Indices] | None:
        """The true class of each row and the predicted one, if the model predicts any."""
        if not (classifier := self.classifier_at(x)):
            return None
        row_values = max(len(self.data.classes), values_of(examples.features).size // len(examples.labels), 1)
        parts = np.array_split(examples.rows, -(-examples.rows.size * row_values // _PREDICTED_VALUES))
        predicted = [classifier(examples.features[part]).argmax(axis=1) for part in parts if part.size]
        return examples.labels[examples.rows], np.concatenate(predicted)

    def conclude(self, x: Floats) -> Summary:
        classes, examples = self.data.classes, self.recall_set
        if not (classes and examples and (found := self.predictions(x, examples))):
            return {}
        truth, predicted = found
        rows, right, chosen = (
            np.bincount(places.clip(0), minlength=len(classes)).tolist()
            for places in (truth, truth[truth == predicted], predicted)
        )
        present = [(place, text_of(label)) for place, label in enumerate(classes) if rows[place]]
        return {
            "recall": {name: right[place] / rows[place] for place, name in present},
            "never_predicted": [name for place, name in present if not chosen[place]],
        }
