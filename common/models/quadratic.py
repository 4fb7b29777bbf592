"""A synthetic model of any size, whose gradient costs almost nothing: for timing links.

F_i(x) is the sum of a_j (x_j - t_i c_j)^2/2, with c_j uniform in [-1, 1] and a_j = 1 - 0.9|c_j|. The t_i are
spaced evenly within `spread` of 1, so the minimum of the unregularised mean is at c.
"""

from functools import cached_property

import numpy as np

from byzwire.common.components import FilePath, setting
from byzwire.common.data.dataset import Dataset
from byzwire.common.models.base import Loss, Model, Regularizer, Task
from byzwire.common.numerics import DType, Floats, Indices, ParameterSpec, kernel, reduction, squared_norm
from byzwire.common.numerics.draws import uniform
from byzwire.common.storage.results import Scores


@kernel
def _gradient(draws: Floats, x: Floats, target: float, out: Floats) -> None:
    for j in range(x.size):
        out[j] = (1 - 0.9 * abs(draws[j])) * (x[j] - target * draws[j])


@reduction
def _value(draws: Floats, x: Floats, target: float, variance: float) -> float:
    total = 0.0
    for j in range(x.size):
        c = np.float64(draws[j])
        total += (1 - 0.9 * abs(c)) * ((x[j] - target * c) ** 2 + variance * c * c)
    return total / 2


class Quadratic(Model):
    DATA = "none"

    kind: str = "quadratic"
    init: float | FilePath = 0.0
    dim: int = setting(..., "The number of parameters.", ge=1)
    spread: float = setting(0.1, "How far the workers' minima lie apart.", ge=0, le=1e6)
    regularizer: Regularizer = "none"

    def bind(self, data: Dataset | None, dtype: DType, honest: int, key: int) -> Task:
        return QuadraticTask(self, dtype, honest, key)


class QuadraticTask(Task):
    def __init__(self, model: Quadratic, dtype: DType, honest: int, key: int) -> None:
        self.parameters = ParameterSpec({"weight": (model.dim,)}, dtype)
        self._penalty = model.penalty
        self._targets = 1 + model.spread * (2 * np.arange(honest) + 1 - honest) / honest
        self._dtype = dtype
        self._key = key

    @cached_property
    def _draws(self) -> Floats:
        draws = uniform(self._key, self.dim)
        draws -= 0.5
        return np.multiply(draws, 2, out=np.empty(self.dim, self._dtype), casting="same_kind")

    def gradient(self, x: Floats, target: float) -> Floats:
        gradient = np.empty(self.dim, self._dtype)
        _gradient(self._draws, x, target, gradient)
        self._penalty.add_gradient(x, gradient)
        return gradient

    def value(self, x: Floats, target: float, variance: float = 0.0) -> float:
        return _value(self._draws, x, target, variance) + self._penalty.value(x)

    def loss(self, worker: int | None) -> Loss:
        return QuadraticLoss(self, 1.0 if worker is None else float(self._targets[worker]))

    def evaluate(self, x: Floats) -> Scores:
        loss = self.value(x, 1.0, float(self._targets.var()))
        return Scores(loss, squared_norm(self.gradient(x, 1.0)))

    def smoothness(self) -> float:
        return 1 + self._penalty.strength


class QuadraticLoss(Loss):
    """It counts as one row of data. Flipping its label mirrors its minimum."""

    def __init__(self, task: QuadraticTask, target: float) -> None:
        self._task = task
        self._target = target

    def gradient_on(self, x: Floats, places: Indices | None, key: int) -> Floats:
        return self._task.gradient(x, self._target)

    def value_on(self, x: Floats, places: Indices | None, key: int) -> float:
        return self._task.value(x, self._target)

    def flipped(self) -> Loss:
        return QuadraticLoss(self._task, -self._target)
