"""A user's own function of (rows, f): a rule if it comes last in the chain, and otherwise a stage."""

from typing import Any

import numpy as np

from byzwire.common import plugins
from byzwire.common.aggregation.base import Rule, Stage
from byzwire.common.aggregation.rows import Rows
from byzwire.common.arrays import Floats
from byzwire.common.component import Plugin


class _CustomLink(Plugin):
    ARGUMENTS = "rows, f"

    def least_rows(self, faulty: int) -> int:
        return 1

    def apply(self, rows: Rows, faulty: int) -> Any:
        rows.lengths()  # Raises on a row that is not finite, so that the function never meets one.
        table = rows.to_array()
        with plugins.blaming(self.name):
            return self.target(table, faulty, **self.options)


class CustomStage(_CustomLink, Stage):
    KEEPS_IDS = False

    def __call__(self, rows: Rows, faulty: int, key: int) -> Rows:
        result, width, dtype = self.apply(rows, faulty), rows.table.shape[1], rows.table.dtype
        with plugins.blaming(self.name):
            table = np.array([plugins.as_vector(row, width, dtype) for row in result])
            if len(table) <= 2 * faulty or not np.isfinite(table).all():
                raise ValueError(f"a stage must return more than 2f = {2 * faulty} rows, all finite")
        return Rows.of(table, np.arange(len(table)))


class CustomRule(_CustomLink, Rule):
    def as_stage(self) -> Stage:
        return CustomStage(name=self.name, **self.options)

    def __call__(self, rows: Rows, faulty: int) -> Floats:
        result = self.apply(rows, faulty)
        with plugins.blaming(self.name):
            return plugins.as_vector(result, rows.table.shape[1], rows.table.dtype)
