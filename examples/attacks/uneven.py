"""Attacks that stay as near to the honest mean as the honest rows are, and so pass any test of distance."""

import numpy as np


def _unit(vector):
    return vector / max(np.linalg.norm(vector), 1e-30)


def _spread(honest):
    """The honest mean, the rows from the nearest to the farthest, and the distance of the third farthest."""
    mean = honest.mean(axis=0)
    distances = np.linalg.norm(honest - mean, axis=1)
    return mean, honest[distances.argsort()], np.sort(distances)[-3]


def starve(honest, rng):
    """Side with the majority against the three workers whose data is the most unusual."""
    mean, rows, radius = _spread(honest)
    return rows[:-3].mean(axis=0) - radius * _unit(rows[-3:].mean(axis=0) - mean)


def uphill(honest, rng):
    """Pull straight against the honest mean."""
    mean, _, radius = _spread(honest)
    return mean - radius * _unit(mean)


def backdoor(honest, rng, weight=0):
    """Spend the whole distance on one weight. For digits, weight 0 ties the blank corner pixel to class 0."""
    mean, _, radius = _spread(honest)
    mean[weight] -= radius
    return mean
