"""A matrix of features, held densely or as SciPy's compressed sparse rows."""

from collections.abc import Iterator
from typing import Any

from scipy.sparse import csr_array

from byzwire.common.numerics import Floats

Features = Any  # An array or a csr_array. Both have a `shape`, and give some rows as features[rows].

_CHUNK_VALUES = 1 << 22


def is_sparse(features: Features) -> bool:
    return isinstance(features, csr_array)


def values_of(features: Features) -> Any:
    return features.data if is_sparse(features) else features


def to_dense(features: Features) -> Any:
    return features.toarray() if is_sparse(features) else features


def dense_chunks(features: Features, most_rows: int = _CHUNK_VALUES) -> Iterator[Floats]:
    """The rows in order, a bounded number of values at a time."""
    count, width = features.shape
    size = max(1, min(most_rows, _CHUNK_VALUES // width))
    return (to_dense(features[start : start + size]) for start in range(0, count, size))
