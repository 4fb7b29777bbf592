"""The stages that replace rows by means of rows."""

import numpy as np

from byzwire.common.aggregation.base import AggregationContext, BaseStage
from byzwire.common.aggregation.rows import Rows
from byzwire.common.components import setting
from byzwire.common.numerics import Floats, Indices, kernel, permutation


class Bucketing(BaseStage):
    """Bucketing (Karimireddy, He, Jaggi 2022): shuffle, then average in groups."""

    KEEPS_IDS = False

    name: str = "bucketing"
    size: int = setting(2, "The rows in a group.", ge=1, le=1 << 20)

    def least_rows(self, faulty: int) -> int:
        return 1

    def rows_made_from(self, count: int) -> int:
        return -(-count // self.size)

    def rows_needed_for(self, count: int) -> int:
        return (count - 1) * self.size + 1

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Rows:
        return rows.means(permutation(context.key, rows.count), self.size)


@kernel
def _within(distances: Floats, limits: Floats, out: Indices) -> None:
    """For each row, the ascending places of those below its limit, and of the first that are at it."""
    for i in range(limits.size):
        ties, found = out.shape[1], 0
        for j in range(limits.size):
            ties -= distances[i, j] < limits[i]
        for j in range(limits.size):
            tied = distances[i, j] == limits[i] and ties > 0
            if tied or distances[i, j] < limits[i]:
                out[i, found] = j
                ties, found = ties - tied, found + 1


class NearestNeighbourMixing(BaseStage):
    """Nearest-neighbour mixing (Allouah et al. 2023): each row becomes the mean of its n - f nearest."""

    name: str = "nnm"

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Rows:
        distances, size = rows.distances(), rows.count - faulty
        distances.flat[:: rows.count + 1] = -1  # A row is its own nearest, even among ties.
        nearest = np.zeros((rows.count, size), np.int64)
        _within(distances, np.sort(distances)[:, size - 1].copy(), nearest)
        return rows.means(nearest.ravel(), size)
