"""The ways to deal the training rows out among the honest workers."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from byzwire.common.arrays import Indices
from byzwire.common.component import Component, Table
from byzwire.common.streams import permutation


class Split(Component):
    DISJOINT: ClassVar[bool] = True

    name: str

    @abstractmethod
    def __call__(self, labels: Indices, workers: int, key: int) -> list[Indices]:
        """For each worker, its ascending places in `labels`."""


class Iid(Split):
    name: str = "iid"

    def __call__(self, labels: Indices, workers: int, key: int) -> list[Indices]:
        return [np.sort(part) for part in np.array_split(permutation(key, labels.size), workers)]


class Contiguous(Split):
    name: str = "contiguous"

    def __call__(self, labels: Indices, workers: int, key: int) -> list[Indices]:
        return np.array_split(np.arange(labels.size), workers)


class Shared(Split):
    DISJOINT = False

    name: str = "shared"

    def __call__(self, labels: Indices, workers: int, key: int) -> list[Indices]:
        return [np.arange(labels.size)] * workers


SPLITS: Table[Split] = Table("split", Iid, Contiguous, Shared)
