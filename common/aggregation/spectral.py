"""The rules that judge rows by the top eigenvalue of their covariance.

That eigenvalue is also the top one of the rows' centred n x n inner products, so no d x d matrix is formed.
"""

import math
from itertools import chain, combinations

import numpy as np

from byzwire.common.aggregation.base import AggregationContext, BaseRule
from byzwire.common.aggregation.rows import Rows, distances_from
from byzwire.common.numerics import Array, Floats, Indices, kernel, permutation

MAX_SUBSETS = 1_000_000
_FEW_SUBSETS = 16
_SUBSETS_PER_BATCH = 1 << 15


@kernel
def _covariance(gram: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The inner products about the weighted mean; and those times the roots of both rows' shares.

    A row of no weight counts as the mean itself, so that it may be huge.
    """
    count, shares = weights.size, weights / weights.sum()
    products, centred, scaled = np.zeros(count), np.zeros((count, count)), np.zeros((count, count))
    for i in range(count):
        for j in range(count):
            products[i] += gram[i, j] * shares[j]
    square = (products * shares).sum()
    for i in range(count):
        for j in range(count):
            if shares[i] and shares[j]:
                centred[i, j] = gram[i, j] - products[i] - products[j] + square
                scaled[i, j] = centred[i, j] * math.sqrt(shares[i] * shares[j])
    return centred, scaled


@kernel
def _down_weight(centred: Floats, vector: Floats, weights: Floats) -> bool:
    """By the projections on the direction for which `vector` stands. False if there are none."""
    projections = np.zeros(weights.size)
    for i in range(weights.size):
        for j in range(weights.size):
            projections[i] += centred[i, j] * math.sqrt(weights[j]) * vector[j]
    largest = np.abs(projections).max()
    if largest:
        weights *= 1 - (projections / largest) ** 2
    return bool(largest)


def _top_eigenvalues(gram: Floats, omissions: Indices) -> Floats:
    """Of the scatter of the rows without each set of `omissions`."""
    kept = np.ones((len(omissions), len(gram)))
    kept[np.arange(len(omissions))[:, None], omissions] = 0
    tops = np.linalg.eigvalsh(np.array([_covariance(gram, weights)[1] for weights in kept]))[:, -1]
    return np.asarray(tops * (len(gram) - omissions.shape[1]))


def _may_be_below(gram: Floats, omissions: Indices, level: float) -> Array:
    """Which of those eigenvalues are below `level`, at the cost of an (f + 1) x (f + 1) problem each.

    Omitting rows and centring the rest are f + 1 constraints C. By the law of inertia, A = level - gram is
    positive under them just when C^T A^-1 C has as many negative eigenvalues as A.
    """
    values, vectors = np.linalg.eigh(gram / level)
    vectors = np.vstack([vectors, vectors.sum(axis=0)])
    inverse = vectors / np.where(values == 1, 1e-16, 1 - values) @ vectors.T
    places = np.column_stack([omissions, np.full(len(omissions), len(gram))])
    parts = np.split(places, range(_SUBSETS_PER_BATCH, len(places), _SUBSETS_PER_BATCH))
    spectra = (np.linalg.eigvalsh(inverse[part[:, :, None], part[:, None]]) for part in parts)
    return np.concatenate([(spectrum < 0).sum(axis=1) >= (values > 1).sum() for spectrum in spectra])


class SmallestEigenvalue(BaseRule):
    """SMEA (Allouah et al. 2023): the mean of the n - f rows with the least top eigenvalue."""

    name: str = "smea"

    def objection(self, count: int, faulty: int) -> str | None:
        if math.comb(count, faulty) <= MAX_SUBSETS:
            return None
        return f"it would try C({count}, {faulty}) subsets, and the limit is {MAX_SUBSETS:,}; use caf"

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        gram, size = rows.gram()[0], rows.count - faulty
        best = gram.diagonal().argsort(kind="stable")
        least = _top_eigenvalues(gram, best[None, size:])[0]
        # A subset's eigenvalue is at least half of any squared distance in it, which rules out huge rows.
        near = np.flatnonzero(np.sort(distances_from(gram))[:, size - 1] < 2 * least)
        if near.size <= size:
            return rows.mean_of(best[:size])
        gram = gram[near[:, None], near]
        subsets = combinations(range(near.size), near.size - size)
        omissions = np.fromiter(chain.from_iterable(subsets), np.int64).reshape(-1, near.size - size)
        if len(omissions) > _FEW_SUBSETS:  # In random order, each few rule out most of the rest.
            omissions = omissions[permutation(0, len(omissions))]
        while omissions.size:
            tried, omissions = omissions[:_FEW_SUBSETS], omissions[_FEW_SUBSETS:]
            values = _top_eigenvalues(gram, tried)
            if values.min() < least:
                least, best = values.min(), np.delete(near, tried[values.argmin()])
            if omissions.size:
                omissions = (
                    omissions[_may_be_below(gram, omissions, least * (1 - 1e-7))] if least > 0 else tried[:0]
                )
        return rows.mean_of(best[:size])


class CovarianceFilter(BaseRule):
    """CAF (Allouah et al. 2025): repeatedly down-weight rows by their projection on the top eigenvector.

    It returns the weighted mean whose top eigenvalue was least, while the weights summed to over n - 2f.
    """

    name: str = "caf"

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        gram, factors = rows.gram()
        weights, best, least = np.ones(rows.count), np.full(rows.count, 1 / rows.count), math.inf
        while (total := weights.sum()) > rows.count - 2 * faulty:
            centred, scaled = _covariance(gram, weights)
            values, vectors = np.linalg.eigh(scaled)
            if values[-1] < least:
                least, best = values[-1], weights / total
            if values[-1] <= 0 or not _down_weight(centred, vectors[:, -1].copy(), weights):
                break
        return rows.weighted_sum(best * factors)
