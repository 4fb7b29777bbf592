"""What the links of a chain are: any number of stages, then one rule."""

from abc import abstractmethod
from typing import ClassVar

from byzwire.common.aggregation.rows import Rows
from byzwire.common.arrays import Floats
from byzwire.common.component import Component


class Link(Component):
    name: str

    def least_rows(self, faulty: int) -> int:
        """The fewest rows with which this link works when `faulty` of them may be anything."""
        return 2 * faulty + 1


class Stage(Link):
    def rows_needed_for(self, count: int) -> int:
        """The fewest rows from which this stage makes `count`."""
        return count

    @abstractmethod
    def __call__(self, rows: Rows, faulty: int, key: int) -> Rows:
        """`key` names a random stream that the workers cannot predict."""


class Rule(Link):
    ROBUST: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, rows: Rows, faulty: int) -> Floats: ...
