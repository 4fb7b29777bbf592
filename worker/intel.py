"""How an omniscient attacker knows the honest workers' estimates. The server leaks nothing to it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from byzwire.common.arrays import Array, Floats, prefixed
from byzwire.common.jit import kernel
from byzwire.common.methods.base import Broadcast, WorkerHalf

Value = TypeVar("Value")


@kernel
def _add_offset(row: Floats, first: Floats, total: Floats, squares: Floats) -> None:
    """Sums of offsets from one of the rows do not cancel, and rows that agree give exactly 0."""
    for j in range(row.size):
        offset = np.float64(row[j]) - first[j]
        total[j] += offset
        squares[j] += offset * offset


@kernel
def _finish_moments(first: Floats, count: int, total: Floats, squares: Floats) -> None:
    for j in range(first.size):
        shift = total[j] / count
        squares[j] = math.sqrt(max(squares[j] - shift * total[j], 0.0) / max(1, count - 1))
        total[j] = first[j] + shift


def _moments(rows: Sequence[Floats]) -> tuple[Floats, Floats]:
    mean, deviation = np.zeros(rows[0].size), np.zeros(rows[0].size)
    for row in rows[1:]:
        _add_offset(row, rows[0], mean, deviation)
    _finish_moments(rows[0], len(rows), mean, deviation)
    return mean, deviation


class Intel:
    """A direct view of the honest halves, which the simulation can give once they have answered."""

    def __init__(self, halves: Sequence[WorkerHalf]) -> None:
        self._halves = halves
        self._known: tuple[int, dict[object, Any]] = -1, {}

    @property
    def rows(self) -> list[Floats]:
        """The honest rows once they have answered."""
        return [half.g for half in self._halves]

    def once(self, round: int, question: object, answer: Callable[[], Value]) -> Value:
        if self._known[0] != round:
            self._known = round, {}
        if question not in self._known[1]:
            self._known[1][question] = answer()
        return cast(Value, self._known[1][question])

    def observe(self, broadcast: Broadcast, *, answered: bool) -> None:
        """See a broadcast that an attacker received."""

    def state(self) -> dict[str, Array]:
        return {}

    def moments(self, round: int) -> tuple[Floats, Floats]:
        """The mean and sample standard deviation, in float64, of the honest rows once they answer."""
        return self.once(round, "moments", lambda: _moments(self.rows))


class Shadow(Intel):
    """Private copies of the honest halves, fed the same broadcasts, and so exact while nobody is late.

    The ids of one process share a shadow. Whichever of them first sees a round advances it.
    """

    def __init__(self, halves: Sequence[WorkerHalf]) -> None:
        super().__init__(halves)
        self._round = np.full(1, -1)
        _moments([half.g[:1] for half in halves])  # Compiles now, before any deadline runs.

    def observe(self, broadcast: Broadcast, *, answered: bool) -> None:
        ahead = broadcast.round - int(self._round[0])
        if ahead == 1 or (ahead and broadcast.snapshot) or (ahead > 0 and broadcast.message.overwrite):
            self._round[0], self._known = broadcast.round, (-1, {})
            for half in self._halves:
                if answered:
                    half.answer(broadcast)
                else:
                    half.follow(broadcast)

    def state(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {"round": self._round}
        for half in self._halves:
            arrays |= prefixed(str(half.worker), half.state())
        return arrays
