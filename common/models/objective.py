"""A user's own objective in NumPy: an object with `dim`, `loss(x, batch)` and `gradient(x, batch)`.

zo-sgd needs no gradient. It may also have `initial(rng)`, and `predict(x, features)`, which
gives a score for each row and class.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from byzwire.common.components import as_vector, blaming, user_code
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.errors import InputError
from byzwire.common.models.base import Classifier, Loss, Task
from byzwire.common.models.penalty import Penalty
from byzwire.common.models.supervised import Measurement, SupervisedTask
from byzwire.common.numerics import Array, DType, Floats, Indices, ParameterSpec, generator, squared_norm
from byzwire.common.storage.results import Scores


@dataclass
class Batch:
    """What an objective is asked about: rows of data, or where there is no data, a worker."""

    features: Any = None  # An array, or for sparse data a SciPy csr_array.
    labels: Array | None = None
    worker: int | None = None  # None for an attacker.
    exact: bool = False  # This is an evaluation, so the objective should add no noise.
    key: int = field(default=0, repr=False)

    @cached_property
    def rng(self) -> np.random.Generator:
        return generator(self.key)


def require_complete(name: str, objective: Any) -> Any:
    dim = getattr(objective, "dim", None)
    if not (isinstance(dim, int | np.integer) and dim > 0 and hasattr(objective, "loss")):
        raise InputError(f"{user_code.short(name)} must give an object with a whole `dim` and a `loss`")
    return objective


def classifier_of(name: str, objective: Any, x: Floats) -> Classifier:
    if not hasattr(objective, "predict"):
        raise InputError(f"{user_code.short(name)} has no predict(x, features)")

    def scores(features: Any) -> Floats:
        with blaming(name):
            found = objective.predict(x, features)
            return np.asarray(found).reshape(features.shape[0], -1)

    return scores


class _UserTask(Task):
    def __init__(self, name: str, objective: Any, dtype: DType, key: int) -> None:
        self.parameters = ParameterSpec({"weight": (int(objective.dim),)}, dtype)
        self.has_gradient = hasattr(objective, "gradient")
        self._name, self._objective, self._dtype, self._key = name, objective, dtype, key

    def start(self, x: Floats) -> None:
        if hasattr(self._objective, "initial"):
            with blaming(self._name, InputError):
                x[:] = as_vector(self._objective.initial(generator(self._key)), self.dim, self._dtype)

    def gradient_of(self, x: Floats, batch: Batch) -> Floats:
        if not self.has_gradient:  # Then only an evaluation asks, and reports no norm.
            return np.zeros_like(x)
        with blaming(self._name):
            return as_vector(self._objective.gradient(x.copy(), batch), self.dim, self._dtype)

    def loss_of(self, x: Floats, batch: Batch) -> float:
        with blaming(self._name):
            return float(self._objective.loss(x.copy(), batch))


class ObjectiveTask(_UserTask, SupervisedTask):
    def __init__(self, name: str, objective: Any, penalty: Penalty, dtype: DType, key: int, data: Dataset):
        _UserTask.__init__(self, name, objective, dtype, key)
        SupervisedTask.__init__(self, data, penalty, self.dim)

    def _batch(self, examples: Examples, rows: Indices, key: int, exact: bool) -> Batch:
        return Batch(examples.features[rows], examples.labels[rows], exact=exact, key=key)

    def value(self, x: Floats, examples: Examples, rows: Indices, key: int) -> float:
        return self.loss_of(x, self._batch(examples, rows, key, False))

    def measure(self, x: Floats, examples: Examples, rows: Indices, key: int, scored: bool) -> Measurement:
        batch, accuracy = self._batch(examples, rows, key, scored), None
        if scored and self.data.classes and hasattr(self._objective, "predict"):
            with blaming(self._name):
                predicted = np.argmax(self._objective.predict(x.copy(), batch.features), axis=1)
            accuracy = float((predicted == batch.labels).mean())
        return self.gradient_of(x, batch), self.loss_of(x, batch) if scored else 0.0, accuracy

    def classifier_at(self, x: Floats) -> Classifier | None:
        return (
            classifier_of(self._name, self._objective, x.copy())
            if hasattr(self._objective, "predict")
            else None
        )


class SyntheticTask(_UserTask):
    def __init__(self, name: str, objective: Any, penalty: Penalty, dtype: DType, key: int, honest: int):
        super().__init__(name, objective, dtype, key)
        self.penalty = penalty
        self._honest = honest

    def loss(self, worker: int | None) -> Loss:
        return SyntheticLoss(self, worker)

    def evaluate(self, x: Floats) -> Scores:
        batches = [Batch(worker=worker, exact=True) for worker in range(self._honest)]
        gradient = sum((self.gradient_of(x, batch) for batch in batches), np.zeros(self.dim)) / self._honest
        self.penalty.add_gradient(x, gradient)
        loss = sum(self.loss_of(x, batch) for batch in batches) / self._honest + self.penalty.value(x)
        return Scores(loss, squared_norm(gradient) if self.has_gradient else None)


class SyntheticLoss(Loss):
    is_random = True

    def __init__(self, task: SyntheticTask, worker: int | None) -> None:
        self._task = task
        self._worker = worker

    def gradient_on(self, x: Floats, places: Indices | None, key: int) -> Floats:
        gradient = self._task.gradient_of(x, Batch(worker=self._worker, key=key))
        self._task.penalty.add_gradient(x, gradient)
        return gradient

    def value_on(self, x: Floats, places: Indices | None, key: int) -> float:
        return self._task.loss_of(x, Batch(worker=self._worker, key=key)) + self._task.penalty.value(x)
