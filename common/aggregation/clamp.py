"""The stage that holds the chain's result, coordinate by coordinate, near the honest workers' values."""

from byzwire.common.aggregation.base import AggregationContext, BaseStage
from byzwire.common.aggregation.rows import Rows
from byzwire.common.numerics import Floats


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
