"""Ending a run whose validation figure no longer improves."""

import math
from collections.abc import Iterable, Mapping

from byzwire.common.config.schema import EarlyStopping


class Patience:
    """Only the regular evaluations count, so that a pause does not move the round at which a run ends."""

    def __init__(
        self, rule: EarlyStopping, every: int, history: Iterable[Mapping[str, float | None]]
    ) -> None:
        self._rule, self._every = rule, every
        self._least, self._best_round, self._since = math.inf, 0, 0
        for row in history:
            self.add(int(row["round"] or 0), row)

    def add(self, round: int, figures: Mapping[str, float | None]) -> None:
        if round % self._every:
            return
        self._since += 1
        if (cost := self._rule.cost(figures)) < self._least:
            self._least, self._best_round, self._since = cost, round, 0

    def renew(self) -> None:
        """The evaluation at which a run resumes is no miss."""
        self._since = -1

    def reason_to_stop(self) -> str | None:
        if self._rule.patience is None or self._since < self._rule.patience:
            return None
        return f"stopped early, as {self._rule.figure} has not improved since round {self._best_round}"
