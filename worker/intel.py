"""How an omniscient attacker knows the honest workers' estimates. The server leaks nothing to it."""

from collections.abc import Sequence

import numpy as np

from byzwire.common.arrays import Array, Floats, prefixed
from byzwire.common.methods.base import Broadcast, WorkerHalf


class Intel:
    """A direct view of the honest halves, which the simulation can give once they have answered."""

    def __init__(self, halves: Sequence[WorkerHalf]) -> None:
        self._halves = halves
        self._cached: tuple[Broadcast, Floats, Floats] | None = None

    def observe(self, broadcast: Broadcast, *, answered: bool) -> None:
        """See a broadcast that an attacker received."""

    def state(self) -> dict[str, Array]:
        return {}

    def moments(self, broadcast: Broadcast) -> tuple[Floats, Floats]:
        """The mean and sample standard deviation, in float64, of the honest rows once they answer."""
        if self._cached is None or self._cached[0].round != broadcast.round:
            # Offsets from one of the rows, so that rows which agree give exactly 0, with no n x d copy.
            first, count = self._halves[0].g.astype(float), len(self._halves)
            total, squares = np.zeros_like(first), np.zeros_like(first)
            for half in self._halves[1:]:
                offset = half.g - first
                total += offset
                squares += offset * offset
            variance = np.maximum(squares - total * total / count, 0) / max(1, count - 1)
            self._cached = broadcast, first + total / count, np.sqrt(variance)
        return self._cached[1:]


class Shadow(Intel):
    """Private copies of the honest halves, fed the same broadcasts, and so exact while nobody is late.

    The ids of one process share a shadow. Whichever of them first sees a round advances it.
    """

    def __init__(self, halves: Sequence[WorkerHalf]) -> None:
        super().__init__(halves)
        self._round = np.full(1, -1)

    def observe(self, broadcast: Broadcast, *, answered: bool) -> None:
        ahead = broadcast.round - int(self._round[0])
        if ahead == 1 or (ahead and broadcast.snapshot) or (ahead > 0 and broadcast.message.overwrite):
            self._round[0], self._cached = broadcast.round, None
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
