"""Data that is ready to train on."""

from dataclasses import dataclass, replace

from byzwire.common.arrays import Indices
from byzwire.common.data.features import Features
from byzwire.common.data.scaling import Scaling


@dataclass(frozen=True)
class Examples:
    """Some rows of a matrix. Shards are views of this kind, so they copy no features."""

    features: Features
    labels: Indices  # The class of each row of the matrix, counted from 0.
    rows: Indices

    def take(self, places: Indices) -> "Examples":
        return replace(self, rows=self.rows[places])


@dataclass(frozen=True)
class Dataset:
    width: int
    classes: list[float]
    scaling: Scaling | None
    test: Examples | None
    train: Examples | None  # All that this process may train on; None on the server of private data.
    shards: list[Examples]  # One per honest worker; empty if the data is private.
    digest: str | None  # Tells one shared training set from another; None if the data is private.

    @property
    def private(self) -> bool:
        return not self.shards
