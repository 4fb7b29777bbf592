"""Arithmetic on long vectors that NumPy would do through a temporary as long, or with BLAS."""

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


@kernel
def blend(new: Floats, momentum: float, old: Floats) -> None:
    """new = (1 - momentum) new + momentum old."""
    share, kept = new.dtype.type(1 - momentum), new.dtype.type(momentum)
    for j in range(new.size):
        new[j] = share * new[j] + kept * old[j]


@kernel
def pulled_change(new: Floats, old: Floats, other: Floats, pull: float, out: Floats) -> None:
    """out = new - old - pull (other - old)."""
    rounded = out.dtype.type(pull)
    for j in range(out.size):
        out[j] = new[j] - old[j] - rounded * (other[j] - old[j])
