"""The rules, and the stage, that treat each coordinate alone."""

from byzwire.common.aggregation.base import AggregationContext, BaseRule, BaseStage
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


class Clamp(BaseStage):
    """The result may be no farther from the median of the rows, as they are here, than n - f of them are.

    NNM, or a rule that goes by distances, lets an attacker spend all the distance that it is allowed on one
    coordinate. This takes that away: where the honest rows agree, the result is their value.
    """

    name: str = "clamp"

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Rows:
        return rows

    def finish(self, rows: Rows, faulty: int, aggregate: Floats) -> None:
        if faulty:
            rows.clamp(aggregate, rows.count - faulty)
