"""How an omniscient attacker knows the honest workers' estimates. The server leaks nothing to it."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
from numba.typed import List

from byzwire.common.components import State
from byzwire.common.methods.algorithms import WorkerAlgorithm
from byzwire.common.numerics import Floats, kernel
from byzwire.common.wire.broadcasts import Broadcast

Value = TypeVar("Value")


_COLUMNS = 1024


@kernel
def _find_moments(rows: Sequence[Floats], mean: Floats, deviation: Floats) -> None:
    """Sums of offsets from one of the rows do not cancel, and rows that agree give exactly 0."""
    count = len(rows)
    for start in range(0, mean.size, _COLUMNS):
        span = slice(start, start + _COLUMNS)
        first, total, squares = rows[0][span], mean[span], deviation[span]
        for j in range(first.size):
            total[j] = squares[j] = 0.0
        for place in range(1, count):
            row = rows[place][span]
            for j in range(first.size):
                offset = np.float64(row[j]) - first[j]
                total[j] += offset
                squares[j] += offset * offset
        for j in range(first.size):
            shift = total[j] / count
            squares[j] = math.sqrt(max(squares[j] - shift * total[j], 0.0) / max(1, count - 1))
            total[j] = first[j] + shift


@kernel
def _list_of(row: Floats) -> Any:
    """numba's own kind of list. Made in compiled code, it needs no compiling of its own in each process."""
    return List([row])


@kernel
def _append(rows: Any, row: Floats) -> None:
    rows.append(row)


class HonestView:
    """A direct view of the honest workers, which the simulation can give once they have answered."""

    def __init__(self, workers: Sequence[WorkerAlgorithm]) -> None:
        self._workers = workers
        self._known: tuple[int, dict[object, Any]] = -1, {}
        self.rows: list[Floats] = [worker.own.g for worker in workers]  # Current once they have answered.

    @cached_property
    def _listed(self) -> Any:
        """A worker changes its g in place, so this stays true."""
        listed = _list_of(self.rows[0])
        for row in self.rows[1:]:
            _append(listed, row)
        return listed

    def once(self, round: int, question: object, answer: Callable[[], Value]) -> Value:
        if self._known[0] != round:
            self._known = round, {}
        if question not in self._known[1]:
            self._known[1][question] = answer()
        return cast(Value, self._known[1][question])

    def observe(self, broadcast: Broadcast, *, answered: bool) -> None:
        """See a broadcast that an attacker received."""

    def states(self) -> dict[str, State]:
        return {}

    def moments(self, round: int) -> tuple[Floats, Floats]:
        """The mean and sample standard deviation, in float64, of the honest rows once they answer."""
        return self.once(round, "moments", self._moments)

    def _moments(self) -> tuple[Floats, Floats]:
        mean, deviation = np.empty((2, self._workers[0].own.g.size))
        _find_moments(self._listed, mean, deviation)
        return mean, deviation


class Shadow(HonestView):
    """Private copies of the honest workers, fed the same broadcasts, and so exact while nobody is late.

    The ids of one process share a shadow. Whichever of them first sees a round advances it.
    """

    def __init__(self, workers: Sequence[WorkerAlgorithm]) -> None:
        super().__init__(workers)
        self._round = np.full(1, -1)
        self._moments()  # Compiles now, before any deadline runs.

    def observe(self, broadcast: Broadcast, *, answered: bool) -> None:
        ahead = broadcast.round - int(self._round[0])
        if ahead == 1 or (ahead and broadcast.snapshot) or (ahead > 0 and broadcast.message.overwrite):
            self._round[0], self._known = broadcast.round, (-1, {})
            for worker in self._workers:
                if answered:
                    worker.answer(broadcast)
                else:
                    worker.follow(broadcast)

    def states(self) -> dict[str, State]:
        states = {"shadow.": State(round=self._round)}
        for worker in self._workers:
            states |= worker.states(f"shadow.{worker.id}.")
        return states
