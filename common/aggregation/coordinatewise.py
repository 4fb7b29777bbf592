"""The rules that treat each coordinate alone."""

from byzwire.common.aggregation.base import AggregationContext, BaseRule
from byzwire.common.aggregation.rows import Rows
from byzwire.common.numerics import Floats


class Mean(BaseRule):
    ROBUST = False

    name: str = "mean"

    def least_rows(self, faulty: int) -> int:
        return 1

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        return rows.central_mean(drop=0)


class TrimmedMean(BaseRule):
    name: str = "trimmed-mean"

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        return rows.central_mean(drop=faulty)


class Median(BaseRule):
    name: str = "median"

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        return rows.median()


class MeanAroundMedian(BaseRule):
    """Meamed (Xie et al. 2018)."""

    name: str = "meamed"

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        return rows.mean_around_median(rows.count - faulty)
