"""Sums over long vectors that NumPy would do through a temporary as long, or with BLAS."""

import numpy as np

from byzwire.common.numerics.arrays import Floats
from byzwire.common.numerics.jit import kernel, reduction


@reduction
def squared_norm(vector: Floats) -> float:
    total = 0.0
    for j in range(vector.size):
        total += np.float64(vector[j]) ** 2
    return total


@kernel
def subtract_multiple(target: Floats, factor: float, vector: Floats) -> None:
    """target -= factor * vector, with the same roundings."""
    rounded = target.dtype.type(factor)
    for j in range(target.size):
        target[j] -= rounded * vector[j]


@reduction
def total_magnitude(vector: Floats) -> float:
    total = 0.0
    for j in range(vector.size):
        total += abs(vector[j])
    return total
