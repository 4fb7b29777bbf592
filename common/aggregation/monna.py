"""MoNNA (Farhadkhani et al. 2023): the mean of the n - f rows nearest to a trusted worker's."""

import numpy as np

from byzwire.common.aggregation.base import AggregationContext, BaseRule
from byzwire.common.aggregation.rows import Rows
from byzwire.common.components import setting
from byzwire.common.numerics import Floats


class Monna(BaseRule):
    """In a round that lacks the trusted row, the median of the rows stands in for it."""

    NEEDS_IDS = True

    name: str = "monna"
    trusted: int = setting(0, "The id of a worker that is known to be honest.", ge=0)

    def objection(self, count: int, faulty: int) -> str | None:
        return f"trusted = {self.trusted} is not among the {count} ids" if self.trusted >= count else None

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        place = np.flatnonzero(context.ids == self.trusted)
        lengths = rows.lengths(rows.row(int(place[0])) if place.size else rows.median())
        return rows.mean_of(lengths.argsort(kind="stable")[: rows.count - faulty])
