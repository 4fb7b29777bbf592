"""What a model is: settings, which bind to the data as a Task, which gives each worker a Loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, ClassVar, Literal

import numpy as np

from byzwire.common.components import AnyCase, Component, FilePath, setting
from byzwire.common.data.dataset import Dataset
from byzwire.common.data.features import Features
from byzwire.common.errors import InputError
from byzwire.common.models.penalty import Penalty
from byzwire.common.models.saved import SavedModel
from byzwire.common.numerics import Array, DType, Floats, Indices, ParameterSpec, subset
from byzwire.common.storage.results import Scores

Regularizer = Annotated[Literal["nonconvex", "l2", "none"], AnyCase]


class Loss(ABC):
    """One worker's F_i, a mean over `rows` rows. `evaluations` counts the per-row gradients computed so far.

    Each gradient is a new array. `key` names the stream for the minibatch, and for all else that is random.
    """

    is_random = False  # Even the full gradient depends on the key.
    rows = 1
    evaluations = 0

    @abstractmethod
    def gradient_on(self, x: Floats, places: Indices | None, key: int) -> Floats:
        """The gradient of the mean over the rows at `places`, or over all."""

    @abstractmethod
    def value_on(self, x: Floats, places: Indices | None, key: int) -> float: ...

    def flipped(self) -> "Loss":
        """The same loss with class c relabelled as C - 1 - c."""
        raise InputError("attack: label-flip needs data with classes")

    def on_changed_data(self, change: Callable[[Features, Array], tuple[Features, Array]]) -> "Loss":
        """The same loss on what `change` makes of a copy of its features and labels."""
        raise InputError("attack: there are no rows of data to poison")

    def minibatch(self, x: Floats, batch: int | None, key: int) -> Floats:
        return self.gradient_on(x, self._draw(batch, key, 1), key)

    def difference(self, new: Floats, old: Floats, batch: int, key: int) -> Floats:
        """The gradient at `new` less that at `old`, with the same draws."""
        places = self._draw(batch, key, 2)
        difference = self.gradient_on(new, places, key)
        difference -= self.gradient_on(old, places, key)
        return difference

    def values(self, points: Floats, batch: int, key: int) -> Floats:
        """The loss at each row of `points`, with the same draws."""
        places = self._draw(batch, key, 0)
        return np.array([self.value_on(x, places, key) for x in points])

    def _draw(self, batch: int | None, key: int, uses: int) -> Indices | None:
        batch = min(batch or self.rows, self.rows)
        self.evaluations += uses * batch
        return subset(key, self.rows, batch) if batch < self.rows else None


class Task(ABC):
    """A model on its data."""

    parameters: ParameterSpec
    least_batch = 1
    has_gradient = True

    @cached_property
    def dim(self) -> int:
        return self.parameters.size

    @abstractmethod
    def loss(self, worker: int | None) -> Loss:
        """The loss of an honest worker, or for None the loss over all the data that this process holds."""

    @abstractmethod
    def evaluate(self, x: Floats) -> Scores: ...

    def smoothness(self) -> float:
        """An estimate of L, the largest curvature of the objective."""
        raise InputError('method.step: "auto" is for the built-in models; give a number, such as 0.1')

    def flattening(self) -> float:
        """By what factor the curvature falls as the model learns."""
        return 1.0

    def start(self, x: Floats) -> None:
        """Fill `x` with the model's own initial values."""
        x[:] = 0

    def tensors(self, x: Floats) -> Mapping[str, Array]:
        """The arrays of the saved model."""
        return self.parameters.views(x)

    def load(self, x: Floats, saved: SavedModel) -> None:
        """Fill `x` from a saved model of the same shape."""
        for name, view in self.tensors(x).items():
            view[...] = saved.tensor(name, view.shape)

    def warm_up(self, x: Floats) -> None:
        """Compile what the loss needs. The process may fork afterwards."""
        if self.has_gradient:
            self.loss(None).minibatch(x, 1, 0)
        self.loss(None).values(x[None], 1, 0)


Classifier = Callable[[Features], Floats]  # From scaled rows to a score for each class.


class Model(Component):
    TAG = "kind"
    DATA: ClassVar[Literal["required", "optional", "none"]] = "required"
    EVALUATIONS: ClassVar[int] = 100  # In a run, by default.
    SCALING_IN_METADATA: ClassVar[bool] = False
    EXTERNAL: ClassVar[bool] = False  # The sites train it in loops of their own.
    LOCAL_RATES: ClassVar[Mapping[str, float]] = {"adamw": 0.01, "sgd": 0.1}  # The defaults, by optimiser.

    kind: str
    regularizer: Regularizer = setting("nonconvex", "Sums x^2/(1 + x^2), or x^2, into the loss.")
    strength: float = setting(0.001, "Twice the weight of that sum.", ge=0)
    init: float | FilePath | None = setting(None, "The first model: a constant, or a safetensors file.")

    @property
    def penalty(self) -> Penalty:
        return Penalty(0.0 if self.regularizer == "none" else self.strength, self.regularizer == "nonconvex")

    @property
    def code(self) -> list[str]:
        """The user's own code that it runs, each as `file.py:name`."""
        return []

    def resolve(self, data: Dataset | None) -> "Model":
        """Fill in what depends on the data."""
        return self

    @abstractmethod
    def bind(self, data: Dataset | None, dtype: DType, honest: int, key: int) -> Task:
        """A built-in model allocates nothing of its size, which is not yet checked against the memory."""

    def classifier(self, saved: SavedModel, dtype: DType) -> Classifier:
        raise InputError(f"the {self.kind} model makes no predictions")
