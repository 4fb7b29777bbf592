"""The rules that take the mean of n - f rows which lie close together."""

import numpy as np

from byzwire.common.aggregation.base import AggregationContext, BaseRule
from byzwire.common.aggregation.rows import Rows
from byzwire.common.components import setting
from byzwire.common.numerics import Array, Floats, Indices, kernel

MAX_FAULTY = 20


@kernel
def _search(ends: Indices, lengths: Floats, faulty: int, best: Array) -> None:
    """`ends` holds the edges, longest first. Among equal diameters, the rows that come first are kept."""
    kept, least = np.ones(best.size, np.bool_), np.inf
    edges, tried = np.zeros(faulty + 1, np.int64), np.zeros(faulty + 1, np.int64)
    depth = 0
    while depth >= 0:
        if not tried[depth]:
            while not (kept[ends[0, edges[depth]]] and kept[ends[1, edges[depth]]]):
                edges[depth] += 1
        edge = edges[depth]
        if depth == faulty:
            first = 0
            while first < best.size - 1 and kept[first] == best[first]:
                first += 1
            if lengths[edge] < least or (lengths[edge] == least and kept[first]):
                least = lengths[edge]
                for row in range(best.size):
                    best[row] = kept[row]
            depth -= 1
            continue
        if tried[depth]:
            kept[ends[tried[depth] - 1, edge]] = True
        if tried[depth] == 2:
            depth -= 1
            continue
        kept[ends[tried[depth], edge]] = False
        tried[depth] += 1
        depth += 1
        edges[depth], tried[depth] = edge, 0


class MinimumDiameter(BaseRule):
    """MDA (El Mhamdi et al. 2018). One end of the longest edge must go, so it tries only 2^f subsets."""

    name: str = "mda"

    def objection(self, count: int, faulty: int) -> str | None:
        return f"it tries 2^f subsets, so tolerate is at most {MAX_FAULTY}" if faulty > MAX_FAULTY else None

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        kept = np.ones(rows.count, bool)
        if faulty:
            ends = np.array(np.triu_indices(rows.count, 1))
            lengths = rows.distances()[ends[0], ends[1]]
            order = (-lengths).argsort(kind="stable")
            _search(np.ascontiguousarray(ends[:, order]), lengths[order], faulty, kept)
        return rows.mean_of(np.flatnonzero(kept))


class Monna(BaseRule):
    """MoNNA (Farhadkhani et al. 2023): the mean of the n - f rows nearest to a trusted worker's.

    In a round that lacks the trusted row, the median of the rows stands in for it.
    """

    NEEDS_IDS = True

    name: str = "monna"
    trusted: int = setting(0, "The id of a worker that is known to be honest.", ge=0)

    def objection(self, count: int, faulty: int) -> str | None:
        return f"trusted = {self.trusted} is not among the {count} ids" if self.trusted >= count else None

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        place = np.flatnonzero(context.ids == self.trusted)
        lengths = rows.lengths(rows.row(int(place[0])) if place.size else rows.median())
        return rows.mean_of(lengths.argsort(kind="stable")[: rows.count - faulty])
