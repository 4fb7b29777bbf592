"""Bucketing (Karimireddy, He, Jaggi 2022): shuffle, then average in groups."""

from byzwire.common.aggregation.base import AggregationContext, BaseStage
from byzwire.common.aggregation.rows import Rows
from byzwire.common.components import setting
from byzwire.common.numerics.draws import permutation


class Bucketing(BaseStage):
    KEEPS_IDS = False

    name: str = "bucketing"
    size: int = setting(2, "The rows in a group.", ge=1, le=1 << 20)

    def least_rows(self, faulty: int) -> int:
        return 1

    def rows_made_from(self, count: int) -> int:
        return -(-count // self.size)

    def rows_needed_for(self, count: int) -> int:
        return (count - 1) * self.size + 1

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Rows:
        return rows.means(permutation(context.key, rows.count), self.size)
