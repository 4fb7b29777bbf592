"""What a model is: settings, which bind to the data as a Task, which gives each worker a Loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from byzwire.common.components import AnyCase, Component, FilePath, setting, user_code
from byzwire.common.data import formats
from byzwire.common.data.dataset import Dataset
from byzwire.common.data.features import Features
from byzwire.common.data.section import DataSection
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError
from byzwire.common.models.penalty import Penalty
from byzwire.common.models.saved import SavedModel
from byzwire.common.numerics import Array, DType, Floats, Indices, ParameterSpec, subset
from byzwire.common.storage.results import Scores, Summary
from byzwire.proto.byzwire_pb2 import Description

NO_CLASSES = "attack: label-flip needs data with classes"
NO_ROWS = "attack: there are no rows of data to poison"

Regularizer = Annotated[Literal["nonconvex", "l2", "none"], AnyCase]


class Loss(ABC):
    """One worker's F_i, a mean over `rows` rows. `evaluations` counts the per-row gradients computed so far.

    Each gradient is a new array. `key` names the stream for the minibatch, and for all else that is random.
    """

    is_random = False  # Even the full gradient depends on the key.
    trains_in_place = False  # It is a torch module's, whose local steps need not leave its device.
    rows = 1
    evaluations = 0

    @abstractmethod
    def gradient_on(self, x: Floats, places: Indices | None, key: int) -> Floats:
        """The gradient of the mean over the rows at `places`, or over all."""

    @abstractmethod
    def value_on(self, x: Floats, places: Indices | None, key: int) -> float: ...

    def flipped(self) -> "Loss":
        """The same loss with class c relabelled as C - 1 - c."""
        raise InputError(NO_CLASSES)

    def on_changed_data(self, change: Callable[[Features, Array], tuple[Features, Array]]) -> "Loss":
        """The same loss on what `change` makes of a copy of its features and labels."""
        raise InputError(NO_ROWS)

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
    description: Description | None = None  # For sites with loops of their own, if they may join.
    batch: int | None = None  # The run's, if its method has one.
    tracks_gradient = True  # Each evaluation measures the gradient's norm.

    @cached_property
    def dim(self) -> int:
        return self.parameters.size

    @property
    def local_rates(self) -> Mapping[str, float]:
        """The default learning rate of local steps, by optimiser."""
        return {"adamw": 0.01, "sgd": 0.1}

    @property
    def held_bytes(self) -> int:
        """What the model takes beside the run's vectors. Forked processes share it."""
        return 0

    @property
    def step_bytes(self) -> int:
        """What a process takes beyond that while it computes on a batch."""
        return 0

    @abstractmethod
    def loss(self, worker: int | None) -> Loss:
        """The loss of an honest worker, or for None the loss over all the data that this process holds."""

    @abstractmethod
    def evaluate(self, x: Floats) -> Scores: ...

    def conclude(self, x: Floats) -> Summary:
        """The figures that are measured only for the final model."""
        return {}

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

    def export(self, x: Floats, folder: Path) -> None:  # noqa: B027
        """Write the model in any further format that others load."""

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
    TAKES_SITES: ClassVar[bool] = False  # Sites with loops of their own may join.

    kind: str
    regularizer: Regularizer = setting("nonconvex", "Sums x^2/(1 + x^2), or x^2, into the loss.")
    strength: float = setting(0.001, "Twice the weight of that sum.", ge=0)
    init: float | FilePath | None = setting(None, "The first model: a constant, or a safetensors file.")

    @classmethod
    def defaults(cls, table: Mapping[str, Any]) -> dict[str, Any]:
        """For the rest of an experiment, whose `[model]` is `table`."""
        return {}

    @property
    def needs_classes(self) -> bool:
        """Whether private data must declare them."""
        return True

    def needs_width(self, path: str | None) -> bool:
        """Whether private data must declare its features. `path` is some of it, if this process has any."""
        return True

    def read(self, path: str, section: DataSection, dtype: DType, role: str) -> Source:
        if user_code.split(path):
            raise InputError('data.train: a Dataset needs model.kind = "torch"')
        return formats.read(path, section, dtype, role)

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

    def classifier(self, saved: SavedModel, dtype: DType, batch: int) -> Classifier:
        raise InputError(f"the {self.kind} model makes no predictions")
