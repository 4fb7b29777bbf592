"""Bucketing (Karimireddy, He, Jaggi 2022): shuffle, then average in groups."""

from pydantic import Field

from byzwire.common.aggregation.base import Stage
from byzwire.common.aggregation.rows import Rows
from byzwire.common.streams import permutation


class Bucketing(Stage):
    KEEPS_IDS = False

    name: str = "bucketing"
    size: int = Field(default=2, ge=1, le=1 << 20)

    def least_rows(self, faulty: int) -> int:
        return 1

    def rows_made_from(self, count: int) -> int:
        return -(-count // self.size)

    def rows_needed_for(self, count: int) -> int:
        return (count - 1) * self.size + 1

    def __call__(self, rows: Rows, faulty: int, key: int) -> Rows:
        return rows.means(permutation(key, rows.count), self.size)
