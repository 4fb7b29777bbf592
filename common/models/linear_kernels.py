"""The passes over the data that linear models need, written once for dense and sparse rows.

They use no BLAS, whose results change with the thread count, and they add up the rows in float64.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from byzwire.common.data.features import Features
from byzwire.common.numerics import Floats, Indices, kernel, long_kernel

_VECTORISE = {"fastmath": {"reassoc", "contract", "nsz"}, "forceinline": True}


def _dot(features: Features, row: int, weights: Floats, offset: int) -> float:
    """features[row] @ weights[offset : offset + width]. It exists only in compiled code."""
    raise NotImplementedError


def _add_row(features: Features, row: int, factor: float, total: Floats, offset: int) -> None:
    """total[offset : offset + width] += factor * features[row]. It exists only in compiled code."""
    raise NotImplementedError


@overload(_dot, jit_options=_VECTORISE)  # type: ignore[untyped-decorator]
def _choose_dot(features: Any, row: Any, weights: Any, offset: Any) -> Any:
    def dense(features: Any, row: Any, weights: Any, offset: Any) -> Any:
        total = weights.dtype.type(0)
        for j in range(features.shape[1]):
            total += features[row, j] * weights[np.uint64(offset + j)]
        return total

    def sparse(features: Any, row: Any, weights: Any, offset: Any) -> Any:
        (starts, columns, values), total = features, weights.dtype.type(0)
        for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += values[j] * weights[np.uint64(offset + columns[j])]
        return total

    return dense if isinstance(features, types.Array) else sparse


@overload(_add_row, jit_options=_VECTORISE)  # type: ignore[untyped-decorator]
def _choose_add_row(features: Any, row: Any, factor: Any, total: Any, offset: Any) -> Any:
    def dense(features: Any, row: Any, factor: Any, total: Any, offset: Any) -> Any:
        for j in range(features.shape[1]):
            total[np.uint64(offset + j)] += factor * features[row, j]

    def sparse(features: Any, row: Any, factor: Any, total: Any, offset: Any) -> Any:
        starts, columns, values = features
        for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total[np.uint64(offset + columns[j])] += factor * values[j]

    return dense if isinstance(features, types.Array) else sparse


@kernel
def _logistic_slope(scores: Floats, label: int, scored: bool) -> tuple[float, bool]:
    margin = scores[0] if label else -scores[0]
    small = math.exp(-abs(margin))
    right = (scores[0] > 0) == (label == 1)
    scores[0] = (1 - 2 * label) * (small if margin > 0 else 1) / (1 + small)
    return (math.log1p(small) + max(-margin, 0) if scored else 0.0), right


@kernel
def _softmax_slope(scores: Floats, label: int, scored: bool) -> tuple[float, bool]:
    best = 0
    for c in range(scores.size):
        best = c if scores[c] > scores[best] else best
    top, deficit, total = scores[best], scores[best] - scores[label], 0.0
    for c in range(scores.size):
        scores[c] = math.exp(scores[c] - top)
        total += scores[c]
    for c in range(scores.size):
        scores[c] = scores[c] / total - (c == label)
    return (math.log(total) + deficit if scored else 0.0), best == label


@long_kernel
def mean_gradient(
    features: Features,
    labels: Indices,
    rows: Indices,
    x: Floats,
    outputs: int,
    width: int,
    scored: bool,
    out: Floats,
) -> tuple[float, float]:
    """Write the mean gradient of the cross-entropy over `rows`; if `scored`, return its mean and accuracy.

    `x` is `outputs` rows of `width` weights, then their intercepts, if it has any. One output is the
    logistic model. A negative label asks instead for the gradient of score^2/2, which shows the curvature.
    An empty `out` asks for no gradient.
    """
    total, scores = np.zeros(out.size), np.empty(outputs)
    intercepts = outputs * width
    loss, correct = 0.0, 0
    for row in rows:
        for c in range(outputs):
            bias = x[intercepts + c] if x.size > intercepts else 0.0
            scores[c] = _dot(features, row, x, c * width) + bias
        # The slopes replace the scores: each is the derivative of the loss by that score.
        if labels[row] >= 0:
            if outputs == 1:
                cost, right = _logistic_slope(scores, labels[row], scored)
            else:
                cost, right = _softmax_slope(scores, labels[row], scored)
            loss, correct = loss + cost, correct + right
        for c in range(outputs if out.size else 0):
            _add_row(features, row, scores[c], total, c * width)
            if x.size > intercepts:
                total[intercepts + c] += scores[c]
    share = 1 / rows.size
    for j in range(out.size):
        out[j] = share * total[j]
    return loss / rows.size, correct / rows.size
