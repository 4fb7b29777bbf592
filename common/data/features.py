"""A matrix of features, held densely or as compressed sparse rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from byzwire.common.arrays import DType, Floats, Indices


class SparseRows(NamedTuple):
    """Row i holds values[starts[i] : starts[i + 1]], in those places of `columns`."""

    starts: Indices
    columns: NDArray[np.uint32]
    values: Floats

    def to_dense(self, width: int, dtype: DType) -> Floats:
        dense = np.zeros((self.starts.size - 1, width), dtype)
        dense[np.repeat(np.arange(len(dense)), np.diff(self.starts)), self.columns] = self.values
        return dense


Features = Floats | SparseRows


def is_dense(rows: SparseRows, width: int) -> bool:
    """From a third full, the dense form is faster and takes at most half as much memory again."""
    return 3 * rows.values.size >= (rows.starts.size - 1) * width
