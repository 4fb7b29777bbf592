"""The ways to deal the training rows out among the honest workers."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from byzwire.common.components import Component, Registry, setting
from byzwire.common.errors import InputError
from byzwire.common.numerics import Indices, permutation, uniform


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


class ByLabel(Split):
    """Sort by label and cut into equal parts, so that each worker sees as few classes as can be."""

    name: str = "by-label"

    def __call__(self, labels: Indices, workers: int, key: int) -> list[Indices]:
        order = permutation(key, labels.size)
        order = order[labels[order].argsort(kind="stable")]
        return [np.sort(part) for part in np.array_split(order, workers)]


class Dirichlet(Split):
    """Each class is dealt out in shares drawn from Dirichlet(alpha). Every worker gets at least two rows."""

    name: str = "dirichlet"
    alpha: float = setting(0.5, "The smaller it is, the more uneven the shares.", ge=1e-6, le=1e9)

    def __call__(self, labels: Indices, workers: int, key: int) -> list[Indices]:
        from scipy.special import gammaincinv, softmax  # Slow to import.

        if labels.dtype.kind == "f":
            raise InputError(
                "data.split: dirichlet needs classes; use contiguous, or for regression by-label"
            )
        order, owners = permutation(key, labels.size), np.empty(labels.size, np.int64)
        order = order[labels[order].argsort(kind="stable")]
        for label, rows in enumerate(np.split(order, np.bincount(labels).cumsum()[:-1]), 1):
            first, second = uniform(key ^ label, 2 * workers).reshape(2, -1)
            # A Gamma(alpha) draw as Gamma(alpha + 1) U^(1/alpha), in logarithms, since it can underflow.
            shares = softmax(np.log(gammaincinv(self.alpha + 1, first)) + np.log1p(-second) / self.alpha)
            owners[rows] = (shares.cumsum()[:-1] * rows.size).searchsorted(np.arange(rows.size) + 0.5)
        sizes = np.bincount(owners, minlength=workers)
        parts = np.split(order[owners[order].argsort(kind="stable")], sizes.cumsum()[:-1])
        while sizes[poor := sizes.argmin()] < min(2, labels.size // workers):
            rich = sizes.argmax()
            parts[poor], parts[rich] = np.append(parts[poor], parts[rich][-1]), parts[rich][:-1]
            sizes[[poor, rich]] += 1, -1
        return [np.sort(part) for part in parts]


SPLITS: Registry[Split] = Registry("split", Iid, Contiguous, Shared, ByLabel, Dirichlet)
