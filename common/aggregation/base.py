"""What a chain is made of: any number of stages, then one rule."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from byzwire.common.aggregation.rows import Rows
from byzwire.common.components import Component, State
from byzwire.common.errors import InputError
from byzwire.common.numerics import Floats, Indices, Purpose, Streams, generator


@dataclass
class AggregationContext:
    """What a stage or a rule may know beside its rows."""

    round: int
    ids: Indices | None  # The worker of each row. None: an earlier stage has mixed them.
    previous: Floats | None  # The last round's aggregate, which must not be changed.
    state: State  # Its own, for as long as the run lasts.
    _secret: Streams
    _place: int

    @property
    def key(self) -> int:
        """That of a random stream which the workers cannot predict."""
        return self._secret.key(Purpose.AGGREGATION, self._place, self.round)

    @cached_property
    def rng(self) -> np.random.Generator:
        return generator(self.key)


class Aggregator(Component):
    name: str

    def least_rows(self, faulty: int) -> int:
        """The fewest rows with which it works when `faulty` of them may be anything."""
        return 2 * faulty + 1

    def as_stage(self) -> "BaseStage":
        raise InputError(f"{self.title} is a rule, so it must come last; keep one rule")


class BaseStage(Aggregator):
    KEEPS_IDS: ClassVar[bool] = True  # Its row i still stands for the worker of the row i that it was given.

    def as_stage(self) -> "BaseStage":
        return self

    def rows_made_from(self, count: int) -> int:
        return count

    def rows_needed_for(self, count: int) -> int:
        """The fewest rows from which this stage makes `count`."""
        return count

    @abstractmethod
    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Rows: ...

    def finish(self, rows: Rows, faulty: int, aggregate: Floats) -> None:
        """Have a last word on the rule's result, in place. `rows` are those that this stage was given."""


class BaseRule(Aggregator):
    ROBUST: ClassVar[bool] = True
    NEEDS_IDS: ClassVar[bool] = False
    LOOKS_BACK: ClassVar[bool] = False  # It reads `context.previous`.

    def objection(self, count: int, faulty: int) -> str | None:
        """Any other reason why it cannot work on `count` rows."""
        return None

    @abstractmethod
    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats: ...
