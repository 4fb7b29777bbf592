"""The geometric median, by Weiszfeld's iteration from the coordinate-wise median.

Every iterate is a weighted sum of the rows, so the iteration runs on their n x n inner products, and costs
two passes over the matrix however long it takes to converge.
"""

import math

import numpy as np

from byzwire.common.aggregation.base import AggregationContext, BaseRule
from byzwire.common.aggregation.rows import Rows
from byzwire.common.components import setting
from byzwire.common.numerics import Floats, kernel, reduction


@reduction
def _quadratic_form(gram: Floats, vector: Floats, image: Floats) -> float:
    """Return vector.T @ gram @ vector, and leave gram @ vector in `image`."""
    form = 0.0
    for i in range(vector.size):
        total = 0.0
        for j in range(vector.size):
            total += gram[i, j] * vector[j]
        image[i] = total
        form += vector[i] * total
    return form


@kernel
def _weiszfeld(gram: Floats, tolerance: float, iterations: int, weights: Floats) -> None:
    """Iterate from zero `weights`, which is the centre. Most rows are about 1 away from it."""
    count = weights.size
    image, pulls, change = np.empty(count), np.empty(count), np.empty(count)
    for _ in range(iterations):
        square = _quadratic_form(gram, weights, image)
        total = 0.0
        for i in range(count):
            # The floor is the rounding error of the difference, and keeps an iterate on a row finite.
            floor = 1e-15 * (gram[i, i] + abs(square)) + 1e-30
            pulls[i] = 1 / math.sqrt(max(gram[i, i] - 2 * image[i] + square, floor))
            total += pulls[i]
        for i in range(count):
            change[i] = pulls[i] - total * weights[i]
            weights[i] = pulls[i] / total
        # `change` weights the rows into the sum of the unit vectors toward them, which is 0 at the median.
        if _quadratic_form(gram, change, image) <= (tolerance * count) ** 2:
            break


class GeometricMedian(BaseRule):
    name: str = "geometric-median"
    tolerance: float = setting(1e-7, "It stops at a mean unit vector this short.", gt=0, lt=1)
    iterations: int = setting(2000, "The most that it takes.", ge=1, le=10**6)

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        gram, factors = rows.gram()
        typical = np.sort(gram.diagonal())[(rows.count - 1) // 2]
        if typical == 0:  # Half of the rows coincide, and nothing can outpull them.
            return rows.row(int(gram.diagonal().argmin()))
        weights = np.zeros(rows.count)
        _weiszfeld(gram / typical, self.tolerance, self.iterations, weights)
        return rows.weighted_sum(weights * factors)
