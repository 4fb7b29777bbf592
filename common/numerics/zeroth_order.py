"""A gradient from values alone: the mean, over random directions v, of the slope along v times v."""

import numpy as np

from byzwire.common.numerics.arrays import Floats


def probes(x: Floats, directions: Floats, mu: float, *, central: bool) -> Floats:
    """Where to evaluate f: at each x + mu v, and then if `central` at each x - mu v."""
    count = len(directions)
    points = np.empty(((1 + central) * count, x.size), x.dtype)
    np.multiply(directions, mu, out=points[:count])
    if central:
        np.subtract(x, points[:count], out=points[count:])
    points[:count] += x
    return points


def slopes(values: Floats, mu: float, centre: float | None = None) -> Floats:
    """From f at the probes: central differences, or forward ones from `centre`, which is f(x)."""
    if centre is not None:
        return (values - centre) / mu
    return (values[: len(values) // 2] - values[len(values) // 2 :]) / (2 * mu)


def weighted_sum(weights: Floats, directions: Floats) -> Floats:
    """In the order of the directions and without BLAS, so that every machine gets the same bits."""
    return np.asarray(np.einsum("i,ij->j", weights.astype(directions.dtype), directions))
