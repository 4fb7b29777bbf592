"""Users' own rules and stages, which get the rows as a plain array."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from byzwire.common.aggregation.base import AggregationContext, Aggregator, BaseRule, BaseStage
from byzwire.common.aggregation.rows import Rows
from byzwire.common.components import UserFunction, as_vector, blaming
from byzwire.common.numerics import Floats


class _OnArrays(Aggregator):
    def least_rows(self, faulty: int) -> int:
        return 1


class Rule(_OnArrays, BaseRule):
    """The base of a user's rule. Declare its settings as fields, and define `aggregate`."""

    @abstractmethod
    def aggregate(self, rows: Floats, f: int, context: AggregationContext) -> ArrayLike:
        """One vector, from a copy of the (n, d) rows. They are finite, and `f` of them may be anything."""

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        matrix = rows.to_array()
        with blaming(self.name):
            return as_vector(self.aggregate(matrix, faulty, context), matrix.shape[1], matrix.dtype)


class Stage(_OnArrays, BaseStage):
    """The base of a user's stage. Set `KEEPS_IDS = True` if its row i still stands for the same worker."""

    KEEPS_IDS = False

    @abstractmethod
    def transform(self, rows: Floats, f: int, context: AggregationContext) -> Iterable[ArrayLike]:
        """The rows for the rest of the chain: more than 2f, and all finite."""

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Rows:
        given, like = rows.to_array(), (rows.matrix.shape[1], rows.matrix.dtype)
        with blaming(self.name):
            made = [as_vector(row, *like) for row in self.transform(given, faulty, context)]
            if len(made) <= 2 * faulty or not np.isfinite(matrix := np.array(made)).all():
                raise ValueError(f"a stage must return more than 2f = {2 * faulty} rows, all finite")
            if self.KEEPS_IDS and len(made) != len(given):
                raise ValueError("a stage that keeps the ids must return a row for each")
        return Rows.of(matrix, np.arange(len(matrix)))


class FunctionStage(UserFunction, Stage):
    def transform(self, rows: Floats, f: int, context: AggregationContext) -> Any:
        return self.call(rows, f, context=context)


class FunctionRule(UserFunction, Rule):
    """A user's function is a rule if it comes last in the chain, and otherwise a stage."""

    ARGUMENTS = ("rows", "f")

    def as_stage(self) -> BaseStage:
        return FunctionStage.model_construct(**self.as_table())

    def aggregate(self, rows: Floats, f: int, context: AggregationContext) -> Any:
        return self.call(rows, f, context=context)
