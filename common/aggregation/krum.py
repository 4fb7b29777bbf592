"""Krum (Blanchard et al. 2017), and the rules that are built on its score.

A row's score is the sum of its squared distances to its n - f - 2 nearest others.
"""

import numpy as np

from byzwire.common.aggregation.base import AggregationContext, BaseRule
from byzwire.common.aggregation.rows import Rows
from byzwire.common.numerics import Array, Floats, Indices, kernel


def _scores(rows: Rows, faulty: int) -> Floats:
    return np.asarray(np.sort(rows.distances(), axis=1)[:, 1 : rows.count - faulty - 1].sum(axis=1))


class Krum(BaseRule):
    name: str = "krum"

    def least_rows(self, faulty: int) -> int:
        return 2 * faulty + 3

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        return rows.row(int(_scores(rows, faulty).argmin()))


class MultiKrum(Krum):
    """The mean of the n - f rows with the best scores."""

    name: str = "multi-krum"

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        return rows.mean_of(_scores(rows, faulty).argsort(kind="stable")[: rows.count - faulty])


@kernel
def _pick_by_krum(ordered: Floats, nearest: Indices, faulty: int, left: Array) -> None:
    """Take Krum's row out of `left` until 2f remain. Row i is ordered[i, j] from nearest[i, j]."""
    for count in range(left.size, 2 * faulty, -1):
        best, least = -1, 0.0
        for i in range(left.size):
            if left[i]:
                score, wanted = 0.0, min(count - 1, max(1, count - faulty - 2))
                for j in range(left.size):
                    if not wanted or (best >= 0 and score >= least):
                        break
                    if left[nearest[i, j]] and nearest[i, j] != i:
                        score, wanted = score + ordered[i, j], wanted - 1
                if best < 0 or score < least:
                    best, least = i, score
        left[best] = False


class Bulyan(BaseRule):
    """El Mhamdi et al. (2018): n - 2f rows by repeated Krum, then the n - 4f values nearest each median."""

    name: str = "bulyan"

    def least_rows(self, faulty: int) -> int:
        return 4 * faulty + 3

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        distances, left = rows.distances(), np.ones(rows.count, bool)
        nearest = distances.argsort(axis=1)
        _pick_by_krum(np.take_along_axis(distances, nearest, axis=1), nearest, faulty, left)
        return rows.only(np.flatnonzero(~left)).mean_around_median(rows.count - 4 * faulty)
