"""A chain of stages and a rule, and how many faulty or absent rows it can bear."""

from collections.abc import Sequence

from byzwire.common.aggregation.base import AggregationContext, Aggregator, BaseRule
from byzwire.common.aggregation.rows import Matrix, Rows
from byzwire.common.components import State
from byzwire.common.errors import InputError
from byzwire.common.numerics import Floats, Indices, Streams

MAX_ROWS = 4096


class Chain:
    def __init__(self, parts: Sequence[Aggregator]) -> None:
        if not parts or not isinstance(parts[-1], BaseRule):
            raise InputError("a chain ends in a rule; add one, such as median or trimmed-mean")
        self._rule = parts[-1]
        self._stages = [part.as_stage() for part in parts[:-1]]
        if self._rule.NEEDS_IDS and (mixer := next((s for s in self._stages if not s.KEEPS_IDS), None)):
            raise InputError(f"{self._rule.title} must know whose row is whose; remove {mixer.title}")
        self.robust = self._rule.ROBUST
        self.built_in = not any(part.reference for part in parts)
        self.looks_back = not self.built_in or self._rule.LOOKS_BACK
        self.states = [State() for _ in parts]
        self.title = " then ".join(part.title for part in parts)

    def least_rows(self, faulty: int) -> int:
        needed = self._rule.least_rows(faulty)
        for stage in reversed(self._stages):
            needed = max(stage.least_rows(faulty), stage.rows_needed_for(needed))
        return needed

    def most_faulty(self, count: int, wanted: int) -> int:
        """The most faulty rows, up to `wanted`, that the chain bears among `count`; -1 if it cannot run."""
        return next((f for f in range(wanted, -1, -1) if self.least_rows(f) <= count), -1)

    def default_tolerance(self, count: int) -> int:
        """Just under a quarter of the rows, and one of three or four; or as many as the chain bears."""
        wanted = 1 if count in (3, 4) else (count - 1) // 4
        return max(0, self.most_faulty(count, wanted))

    def require(self, count: int, tolerate: int) -> None:
        if self.least_rows(tolerate) > count:
            most = self.most_faulty(count, min(tolerate, count))
            need = f"{self.title} needs at least {self.least_rows(tolerate)} workers to tolerate {tolerate}"
            mend = f"lower tolerate to {most}, or use another chain" if most >= 0 else "use another chain"
            raise InputError(f"{need}, and there are {count}; {mend}")
        for stage in self._stages:
            count = stage.rows_made_from(count)
        if objection := self._rule.objection(count, tolerate):
            raise InputError(f"{self._rule.title}: {objection}")

    def faulty_among(self, present: int, workers: int, tolerate: int, illegal: int = 0) -> int | None:
        """The f to aggregate `present` of `workers` rows with, or None if they are too few.

        An absent worker may be honest, so only the `illegal` ones, which are absent for an illegal message,
        count as faulty. If they are more than `tolerate`, then honest workers send such messages too.
        """
        least = tolerate - illegal if illegal <= tolerate else tolerate
        if present < self.quorum(workers - (tolerate - least), least):
            return None
        return self.most_faulty(present, tolerate)

    def quorum(self, workers: int, faulty: int) -> int:
        """The fewest rows with which a round closes. Even a user's own rule gets an honest majority."""
        majority = min(2 * faulty + 1, workers) if self.robust else 1
        return max(self.least_rows(faulty), majority)

    def __call__(
        self,
        matrix: Matrix,
        present: Indices,
        faulty: int,
        secret: Streams,
        round: int,
        previous: Floats | None = None,
    ) -> Floats:
        """Aggregate the rows `present` of a C-ordered matrix, which is left unchanged."""
        rows, given = Rows.of(matrix, present), []
        ids: Indices | None = present
        for place, stage in enumerate(self._stages):
            given.append((stage, rows))
            context = AggregationContext(round, ids, previous, self.states[place], secret, place)
            rows = stage(rows, faulty, context)
            ids = ids if stage.KEEPS_IDS else None
        context = AggregationContext(round, ids, previous, self.states[-1], secret, len(given))
        aggregate = self._rule(rows, faulty, context)
        for stage, rows in reversed(given):
            stage.finish(rows, faulty, aggregate)
        return aggregate
