"""A chain of stages and a rule, and how many faulty or absent rows it can bear."""

from collections.abc import Sequence

from byzwire.common.aggregation.base import Link, Rule
from byzwire.common.aggregation.rows import Rows
from byzwire.common.arrays import Floats, Indices
from byzwire.common.component import Plugin
from byzwire.common.errors import InputError
from byzwire.common.streams import Purpose, Streams

MAX_ROWS = 4096


class Chain:
    def __init__(self, links: Sequence[Link]) -> None:
        if not links or not isinstance(links[-1], Rule):
            raise InputError("a chain ends in a rule; add one, such as median or trimmed-mean")
        self._rule = links[-1]
        self._stages = [link.as_stage() for link in links[:-1]]
        if self._rule.NEEDS_IDS and (mixer := next((s for s in self._stages if not s.KEEPS_IDS), None)):
            raise InputError(f"{self._rule.title} must know whose row is whose; remove {mixer.title}")
        self.robust = self._rule.ROBUST
        self.built_in = not any(isinstance(link, Plugin) for link in links)
        self.remembers = self._rule.REMEMBERS
        self.title = " then ".join(link.title for link in links)

    def least_rows(self, faulty: int) -> int:
        needed = self._rule.least_rows(faulty)
        for stage in reversed(self._stages):
            needed = max(stage.least_rows(faulty), stage.rows_needed_for(needed))
        return needed

    def most_faulty(self, count: int, wanted: int) -> int:
        """The most faulty rows, up to `wanted`, that the chain bears among `count`; -1 if it cannot run."""
        return next((f for f in range(wanted, -1, -1) if self.least_rows(f) <= count), -1)

    def default_tolerance(self, count: int) -> int:
        """Just under a quarter of the rows, or as near to that as the chain bears."""
        return max(0, self.most_faulty(count, (count - 1) // 4))

    def require(self, count: int, tolerate: int) -> None:
        if self.least_rows(tolerate) > count:
            most = self.most_faulty(count, min(tolerate, count))
            raise InputError(
                f"{self.title} needs at least {self.least_rows(tolerate)} workers to tolerate {tolerate}, "
                f"and there are {count}; "
                + (f"lower tolerate to {most}, or use another chain" if most >= 0 else "use another chain")
            )
        for stage in self._stages:
            count = stage.rows_made_from(count)
        if objection := self._rule.objection(count, tolerate):
            raise InputError(f"{self._rule.title}: {objection}")

    def faulty_among(self, present: int, workers: int, tolerate: int) -> int | None:
        """The f to aggregate `present` of `workers` rows with, or None if they are too few.

        Up to `tolerate` absent rows may count as the faulty ones, so attackers cannot halt a run by leaving.
        """
        absent = workers - present
        faulty = self.most_faulty(present, tolerate)
        return faulty if faulty >= (tolerate - absent if absent <= tolerate else tolerate) else None

    def quorum(self, workers: int, tolerate: int) -> int:
        """The fewest rows with which a round closes."""
        return min(workers - tolerate, self.least_rows(tolerate))

    def __call__(
        self,
        table: Floats,
        present: Indices,
        faulty: int,
        secret: Streams,
        round: int,
        previous: Floats | None = None,
    ) -> Floats:
        """Aggregate the rows `present` of a C-ordered table, which is left unchanged."""
        rows = Rows.of(table, present)
        for place, stage in enumerate(self._stages):
            rows = stage(rows, faulty, secret.key(Purpose.AGGREGATION, place, round))
        return self._rule(rows, faulty) if previous is None else self._rule.after(previous, rows, faulty)
