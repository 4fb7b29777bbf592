"""Data that is ready to train on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from byzwire.common.data.features import Features, is_sparse
from byzwire.common.data.layout import Layout
from byzwire.common.data.scaling import Scaling
from byzwire.common.data.section import Label
from byzwire.common.numerics import Array, Indices


@dataclass(frozen=True)
class Examples:
    """Some rows of a matrix. Shards are views of this kind, so they copy no features."""

    features: Features
    labels: Array  # For each row of the matrix, its class counted from 0, or for regression its value.
    rows: Indices

    @cached_property
    def for_kernels(self) -> Any:
        """numba takes no SciPy matrix, but does take its three arrays."""
        rows = self.features
        if not is_sparse(rows):
            return rows
        return rows.indptr, rows.indices.view(f"u{rows.indices.itemsize}"), rows.data

    def take(self, places: Indices) -> "Examples":
        return replace(self, rows=self.rows[places])


@dataclass(frozen=True)
class Dataset:
    layout: Layout | None  # None: the rows are texts, images or the items of a user's own torch Dataset.
    classes: list[Label]  # Empty if the targets are no classes.
    scaling: Scaling | None
    test: Examples | None
    validation: Examples | None
    train: Examples | None  # All that this process may train on; None on the server of private data.
    shards: list[Examples]  # One per honest worker; empty if the data is private.
    digest: str | None  # Tells one shared training set from another; None if the data is private.
    regression: bool
    inferred: frozenset[str] = frozenset()  # Of `standardize` and `classes`, those that the user left open.

    @property
    def width(self) -> int:
        return self.layout.width if self.layout else 0

    @property
    def private(self) -> bool:
        return not self.shards
