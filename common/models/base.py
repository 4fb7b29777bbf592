"""What a model is: settings, which bind to the data as a Task, which gives each worker a Loss."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from byzwire.common.arrays import Array, DType, Floats
from byzwire.common.component import AnyCase, Component, FilePath
from byzwire.common.data.dataset import Dataset
from byzwire.common.models.penalty import Penalty

Regularizer = Annotated[Literal["nonconvex", "l2", "none"], AnyCase]


@dataclass(frozen=True)
class Scores:
    """The true objective at a model. None: this process has no data to measure it on."""

    loss: float | None = None
    grad_norm_sq: float | None = None
    train_accuracy: float | None = None
    test_accuracy: float | None = None


class Loss(ABC):
    """One worker's F_i. `evaluations` counts the per-row gradients computed so far."""

    evaluations = 0

    @abstractmethod
    def gradient(self, x: Floats) -> Floats:
        """A new array, which the caller may keep and change."""

    @abstractmethod
    def difference(self, new: Floats, old: Floats, batch: int, key: int) -> Floats:
        """The gradient at `new` less that at `old`, on one minibatch drawn from the stream `key`."""

    @abstractmethod
    def flipped(self) -> "Loss":
        """The same loss with class c relabelled as C - 1 - c."""


class Task(ABC):
    """A model on its data."""

    dim: int

    @abstractmethod
    def loss(self, worker: int | None) -> Loss:
        """The loss of an honest worker, or for None the loss over all the data that this process holds."""

    @abstractmethod
    def evaluate(self, x: Floats) -> Scores: ...

    @abstractmethod
    def smoothness(self) -> float:
        """An estimate of L, the largest curvature of the objective."""

    @abstractmethod
    def tensors(self, x: Floats) -> Mapping[str, Array]:
        """Named views that together cover `x`, as a saved model holds them."""


class Model(Component):
    TAG = "kind"
    NEEDS_DATA: ClassVar[bool] = True

    kind: str
    regularizer: Regularizer = "nonconvex"
    strength: float = Field(default=0.001, ge=0)
    init: float | FilePath = 0.0

    @property
    def penalty(self) -> Penalty:
        return Penalty(0.0 if self.regularizer == "none" else self.strength, self.regularizer == "nonconvex")

    @abstractmethod
    def bind(self, data: Dataset | None, dtype: DType, honest: int, key: int) -> Task:
        """Allocates nothing of the model's size, which has not yet been checked against the memory."""
