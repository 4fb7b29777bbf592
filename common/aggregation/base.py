"""What the links of a chain are: any number of stages, then one rule."""

from abc import abstractmethod
from typing import ClassVar

from byzwire.common.aggregation.rows import Rows
from byzwire.common.arrays import Floats
from byzwire.common.component import Component
from byzwire.common.errors import InputError


class Link(Component):
    name: str

    def least_rows(self, faulty: int) -> int:
        """The fewest rows with which this link works when `faulty` of them may be anything."""
        return 2 * faulty + 1

    def objection(self, count: int, faulty: int) -> str | None:
        """Any other reason why it cannot work on `count` rows."""
        return None

    def as_stage(self) -> "Stage":
        raise InputError(f"{self.name} is a rule, so it must come last; keep one rule")


class Stage(Link):
    KEEPS_IDS: ClassVar[bool] = True  # Its row i still stands for the worker of the row i that it was given.

    def as_stage(self) -> "Stage":
        return self

    def rows_made_from(self, count: int) -> int:
        return count

    def rows_needed_for(self, count: int) -> int:
        """The fewest rows from which this stage makes `count`."""
        return count

    @abstractmethod
    def __call__(self, rows: Rows, faulty: int, key: int) -> Rows:
        """`key` names a random stream that the workers cannot predict."""

    def finish(self, rows: Rows, faulty: int, aggregate: Floats) -> None:
        """Have a last word on the rule's result, in place. `rows` are those that this stage was given."""


class Rule(Link):
    ROBUST: ClassVar[bool] = True
    REMEMBERS: ClassVar[bool] = False
    NEEDS_IDS: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, rows: Rows, faulty: int) -> Floats: ...

    def after(self, previous: Floats, rows: Rows, faulty: int) -> Floats:
        """The aggregate that follows `previous`, which only a rule that REMEMBERS looks at."""
        return self(rows, faulty)
