"""The rules that treat each coordinate alone."""

from byzwire.common.aggregation.base import Rule
from byzwire.common.aggregation.rows import Rows
from byzwire.common.arrays import Floats


class Mean(Rule):
    ROBUST = False

    name: str = "mean"

    def least_rows(self, faulty: int) -> int:
        return 1

    def __call__(self, rows: Rows, faulty: int) -> Floats:
        return rows.central_mean(drop=0)


class TrimmedMean(Rule):
    name: str = "trimmed-mean"

    def __call__(self, rows: Rows, faulty: int) -> Floats:
        return rows.central_mean(drop=faulty)


class Median(Rule):
    name: str = "median"

    def __call__(self, rows: Rows, faulty: int) -> Floats:
        return rows.median()


class MeanAroundMedian(Rule):
    """Meamed (Xie et al. 2018)."""

    name: str = "meamed"

    def __call__(self, rows: Rows, faulty: int) -> Floats:
        return rows.mean_around_median(rows.count - faulty)
