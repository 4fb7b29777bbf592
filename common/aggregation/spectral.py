"""The rules that judge rows by the top eigenvalue of their covariance.

That eigenvalue is also the top one of the rows' centred n x n inner products, so no d x d matrix is formed.
"""

import math
from itertools import chain, combinations, islice

import numpy as np

from byzwire.common.aggregation.base import Rule
from byzwire.common.aggregation.rows import Rows
from byzwire.common.arrays import Array, Floats
from byzwire.common.jit import reduction

MAX_SUBSETS = 1_000_000
_VALUES_PER_BATCH = 1 << 22
_POWER_STEPS = 12


def _centred(gram: Floats, shares: Floats) -> Floats:
    """The inner products of the rows about their mean with these shares."""
    products = gram @ shares
    return np.asarray(gram - products - products[:, None] + shares @ products)


@reduction
def _lower_bounds(gram: Floats, kept: Array, start: Floats, enough: float, out: Floats) -> None:
    """For each subset, the Rayleigh quotient of a power iteration, which stops once it passes `enough`."""
    count = start.size
    vector, image = np.empty(count), np.empty(count)
    for subset in range(out.size):
        mask, size = kept[subset], kept[subset].sum()
        for i in range(count):
            image[i] = start[i]
        out[subset] = 0.0
        for _ in range(_POWER_STEPS):
            mean = largest = form = square = 0.0
            for i in range(count):
                mean += image[i] * mask[i] / size
            for i in range(count):
                vector[i] = (image[i] - mean) * mask[i]
                largest = max(largest, abs(vector[i]))
            if largest == 0:
                break
            shift = 0.0
            for i in range(count):
                vector[i] /= largest
                shift += vector[i] / size
            for i in range(count):  # Again, since the rounding of the first centring was just magnified.
                vector[i] -= shift * mask[i]
            for i in range(count):
                total = 0.0
                for j in range(count):
                    total += gram[i, j] * vector[j]
                image[i] = total
                form += total * vector[i]
                square += vector[i] * vector[i]
            out[subset] = form / square if square else 0.0
            if out[subset] >= enough:
                break


class SmallestEigenvalue(Rule):
    """SMEA (Allouah et al. 2023): the mean of the n - f rows with the least top eigenvalue."""

    name: str = "smea"

    def objection(self, count: int, faulty: int) -> str | None:
        if math.comb(count, faulty) <= MAX_SUBSETS:
            return None
        return f"it would try C({count}, {faulty}) subsets, and the limit is {MAX_SUBSETS:,}; use caf"

    def __call__(self, rows: Rows, faulty: int) -> Floats:
        gram, _ = rows.gram()
        size = rows.count - faulty

        def spectrum(members: Array) -> tuple[float, Floats]:
            values, vectors = np.linalg.eigh(
                _centred(gram[np.ix_(members, members)], np.full(size, 1 / size))
            )
            return float(values[-1]), vectors[:, -1]

        best = np.sort(gram.diagonal().argsort(kind="stable")[:size])
        start = np.zeros(rows.count)
        least, start[best] = spectrum(best)
        start[start == 0] = 1
        omissions = combinations(range(rows.count), faulty)
        while faulty and (batch := list(islice(omissions, _VALUES_PER_BATCH // rows.count))):
            kept, bounds = np.ones((len(batch), rows.count), np.uint8), np.empty(len(batch))
            omitted = np.fromiter(chain.from_iterable(batch), np.int64).reshape(-1, faulty)
            np.put_along_axis(kept, omitted, 0, axis=1)
            _lower_bounds(gram, kept, start, least, bounds)
            for subset in bounds.argsort(kind="stable"):
                if bounds[subset] >= least * (1 - 1e-12):
                    break
                members = np.flatnonzero(kept[subset])
                if (value := spectrum(members)[0]) < least:
                    least, best = value, members
        return rows.mean_of(best)


class CovarianceFilter(Rule):
    """CAF (Allouah et al. 2025): repeatedly down-weight rows by their projection on the top eigenvector.

    It returns the weighted mean whose top eigenvalue was least, while the weights summed to over n - 2f.
    """

    name: str = "caf"

    def __call__(self, rows: Rows, faulty: int) -> Floats:
        gram, factors = rows.gram()
        weights, best, least = np.ones(rows.count), np.full(rows.count, 1 / rows.count), math.inf
        while weights.sum() > rows.count - 2 * faulty:
            alive = np.flatnonzero(weights)
            shares = weights[alive] / weights.sum()
            centred, roots = _centred(gram[np.ix_(alive, alive)], shares), np.sqrt(shares)
            values, vectors = np.linalg.eigh(roots[:, None] * centred * roots)
            if values[-1] < least:
                least, best = values[-1], weights / weights.sum()
            projections = np.abs(centred @ (roots * vectors[:, -1]))
            if values[-1] <= 0 or not projections.any():
                break
            weights[alive] *= 1 - (projections / projections.max()) ** 2
        return rows.weighted_sum(best * factors)
