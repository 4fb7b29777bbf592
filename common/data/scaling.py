"""Standardisation: each feature becomes (value - center)/scale."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from byzwire.common.data.features import Features, dense_chunks, is_sparse, values_of
from byzwire.common.errors import InputError
from byzwire.common.numerics import DType, Floats, Indices


def looks_unscaled(features: Features) -> bool:
    values = values_of(features)
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return largest > 2 or 0 < largest < 0.01 or _is_uneven(features)


def _is_uneven(features: Features) -> bool:
    """Some features are tens of times fainter than others, and there are rows enough to learn from them."""
    if is_sparse(features):
        squares = np.bincount(features.indices, np.square(features.data))
    else:
        squares = np.einsum("ij,ij->j", features, features, dtype=float)
    squares = squares[squares > 0]
    return bool(0 < 10 * squares.size <= features.shape[0] and squares.max() > 400 * squares.min())


@dataclass(frozen=True)
class Scaling:
    center: Floats
    scale: Floats

    @classmethod
    def fit(cls, features: Features, shape: tuple[int, ...], rows: Indices) -> Self:
        """Fit to `rows`. Dense data gets mean 0 and variance 1. Sparse data, to stay sparse, is not centred,
        and gets a mean square of 1. An image's pixels share one scaling, so that it stays an image.
        """
        width, sample = math.prod(shape), features[rows]
        if is_sparse(features):
            squares = np.bincount(sample.indices, sample.data**2, width)
            center, scale = np.zeros(width), np.sqrt(squares / rows.size)
        elif len(shape) > 1:
            mean = sample.mean(dtype=float)
            spread = sum(np.square(chunk - mean).sum() for chunk in dense_chunks(sample)) / sample.size
            center, scale = np.full(width, mean), np.full(width, math.sqrt(spread))
        else:
            sample = sample.astype(float, copy=False)
            varies = sample.max(axis=0) > sample.min(axis=0)  # A constant's std can round to above 0.
            center, scale = sample.mean(axis=0), np.where(varies, sample.std(axis=0), 0)
        return cls(center, np.where(scale > 0, scale, 1))


def finished(features: Features, scaling: Scaling | None, dtype: DType, name: str) -> Features:
    """The features as a model takes them: scaled in float64, and then rounded to `dtype`."""
    with np.errstate(over="ignore", invalid="ignore"):
        if is_sparse(features):
            values = features.data / scaling.scale[features.indices] if scaling else features.data
            result = csr_array((values.astype(dtype), features.indices, features.indptr), features.shape)
        elif scaling:
            result = np.empty(features.shape, dtype)
            for raw, out in zip(dense_chunks(features), dense_chunks(result), strict=True):
                np.divide(raw - scaling.center, scaling.scale, out=out, casting="same_kind")
        else:
            result = np.require(features, dtype, ["C", "W"])
    if scaling and not (np.isfinite(values_of(result)).all() and np.isfinite(scaling.scale).all()):
        raise InputError(f"{name}: the values overflow {dtype} when they are scaled")
    return result
