"""A matrix of features, held densely or as compressed sparse rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from byzwire.common.arrays import DType, Floats, Indices

_CHUNK_VALUES = 1 << 22


class SparseRows(NamedTuple):
    """Row i holds values[starts[i] : starts[i + 1]], in those places of `columns`."""

    starts: Indices
    columns: NDArray[np.uint32]
    values: Floats

    def to_dense(self, width: int, dtype: DType) -> Floats:
        dense = np.zeros((self.starts.size - 1, width), dtype)
        dense[np.repeat(np.arange(len(dense)), np.diff(self.starts)), self.columns] = self.values
        return dense

    def narrowed(self, width: int) -> "SparseRows":
        kept = self.columns < width
        return SparseRows(
            np.concatenate(([0], kept.cumsum()))[self.starts], self.columns[kept], self.values[kept]
        )


Features = Floats | SparseRows


def count(features: Features) -> int:
    return features.starts.size - 1 if isinstance(features, SparseRows) else len(features)


def values_of(features: Features) -> Floats:
    return features.values if isinstance(features, SparseRows) else features


def is_dense(rows: SparseRows, width: int) -> bool:
    """From a third full, the dense form is faster and takes at most half as much memory again."""
    return 3 * rows.values.size >= count(rows) * width


def take(features: Features, rows: Indices) -> Features:
    if not isinstance(features, SparseRows):
        return features[rows]
    lengths = features.starts[rows + 1] - features.starts[rows]
    starts = np.concatenate(([0], lengths.cumsum()))
    entries = np.arange(starts[-1]) + np.repeat(features.starts[rows] - starts[:-1], lengths)
    return SparseRows(starts, features.columns[entries], features.values[entries])


def to_dense(features: Features, width: int) -> Floats:
    return features.to_dense(width, features.values.dtype) if isinstance(features, SparseRows) else features


def dense_chunks(features: Features, width: int, most_rows: int = _CHUNK_VALUES) -> Iterator[Floats]:
    """The rows in order, a bounded number of values at a time."""
    rows, size = count(features), max(1, min(most_rows, _CHUNK_VALUES // width))
    for start in range(0, rows, size):
        if isinstance(features, SparseRows):
            yield to_dense(take(features, np.arange(start, min(rows, start + size))), width)
        else:
            yield features[start : start + size]


def as_matrix(features: Features, width: int) -> Any:
    """An array, or a SciPy sparse array."""
    if not isinstance(features, SparseRows):
        return features
    from scipy.sparse import csr_array  # Slow to import.

    return csr_array((features.values, features.columns, features.starts), (count(features), width))
