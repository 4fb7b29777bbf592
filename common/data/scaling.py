"""Standardisation: each feature becomes (value - center)/scale."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from byzwire.common.arrays import DType, Floats, Indices
from byzwire.common.data.features import Features, SparseRows, count, dense_chunks, values_of
from byzwire.common.errors import InputError


def looks_unscaled(features: Features) -> bool:
    values = values_of(features)
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return largest > 2 or 0 < largest < 0.01 or _is_uneven(features)


def _is_uneven(features: Features) -> bool:
    """Some features are tens of times fainter than others, and there are rows enough to learn from them."""
    if isinstance(features, SparseRows):
        squares = np.bincount(features.columns, np.square(features.values))
    else:
        squares = np.einsum("ij,ij->j", features, features, dtype=float)
    squares = squares[squares > 0]
    return 0 < 10 * squares.size <= count(features) and squares.max() > 400 * squares.min()


@dataclass(frozen=True)
class Scaling:
    center: Floats
    scale: Floats

    @classmethod
    def fit(cls, features: Features, shape: tuple[int, ...], rows: Indices) -> Self:
        """Fit to `rows`. Dense data gets mean 0 and variance 1. Sparse data, to stay sparse, is not centred,
        and gets a mean square of 1. An image's pixels share one scaling, so that it stays an image.
        """
        width = math.prod(shape)
        if isinstance(features, SparseRows):
            used = np.zeros(features.starts.size - 1, bool)
            used[rows] = True
            entries = np.repeat(used, np.diff(features.starts))
            squares = np.bincount(features.columns[entries], features.values[entries] ** 2, width)
            center, scale = np.zeros(width), np.sqrt(squares / rows.size)
        elif len(shape) > 1:
            sample = features[rows]
            mean = sample.mean(dtype=float)
            spread = sum(np.square(chunk - mean).sum() for chunk in dense_chunks(sample, width)) / sample.size
            center, scale = np.full(width, mean), np.full(width, math.sqrt(spread))
        else:
            sample = features[rows].astype(float, copy=False)
            varies = sample.max(axis=0) > sample.min(axis=0)  # A constant's std can round to above 0.
            center, scale = sample.mean(axis=0), np.where(varies, sample.std(axis=0), 0)
        return cls(center, np.where(scale > 0, scale, 1))


def finished(features: Features, scaling: Scaling | None, dtype: DType, name: str) -> Features:
    """The features as a model takes them: scaled in float64, and then rounded to `dtype`."""
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(features, SparseRows):
            values = features.values / scaling.scale[features.columns] if scaling else features.values
            result: Features = features._replace(values=values.astype(dtype, copy=False))
        elif scaling:
            result = np.empty(features.shape, dtype)
            for raw, out in zip(
                *(dense_chunks(rows, features.shape[1]) for rows in (features, result)), strict=True
            ):
                np.divide(raw - scaling.center, scaling.scale, out=out, casting="same_kind")
        else:
            result = np.require(features, dtype, ["C", "W"])
    if scaling and not (np.isfinite(values_of(result)).all() and np.isfinite(scaling.scale).all()):
        raise InputError(f"{name}: the values overflow {dtype} when they are scaled")
    return result
