"""The stages and the rule that shorten long rows."""

import statistics
from typing import Annotated, Literal

import numpy as np

from byzwire.common.aggregation.base import AggregationContext, BaseRule, BaseStage
from byzwire.common.aggregation.rows import Rows
from byzwire.common.components import AnyCase, setting
from byzwire.common.numerics import Floats, kernel


@kernel
def _factors(lengths: Floats, longest: float) -> Floats:
    factors = np.ones(lengths.size)
    for i in range(lengths.size):
        if lengths[i] > longest:
            factors[i] = longest / lengths[i]
    return factors


@kernel
def _add_share(total: Floats, share: float, centre: Floats) -> None:
    """The sum is a weighted mean of finite values, so only rounding can overflow, and that is clipped."""
    limit = np.finfo(total.dtype).max
    for j in range(total.size):
        total[j] = max(min(total[j] + total.dtype.type(share) * centre[j], limit), -limit)


class Clip(BaseStage):
    name: str = "clip"
    norm: float = setting(2.0, "The longest that a row may be.", gt=0)

    def least_rows(self, faulty: int) -> int:
        return 1

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Rows:
        return rows.scaled(_factors(rows.lengths(), self.norm))


class AdaptiveClipping(BaseStage):
    """ARC (Allouah et al. 2025): clip the floor(2f(n - f)/n) longest rows to the next norm."""

    name: str = "arc"

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Rows:
        lengths, clipped = rows.lengths(), 2 * faulty * (rows.count - faulty) // rows.count
        return rows.scaled(_factors(lengths, np.sort(lengths)[-1 - clipped]))


class CenteredClipping(BaseRule):
    """Karimireddy, He and Jaggi (2021): move the last aggregate by the mean clipped offset from it."""

    LOOKS_BACK = True

    name: str = "centered-clipping"
    tau: float | None = setting(None, "The longest offset; by default the median one.", gt=0)
    iterations: int = setting(1, "The moves in a round.", ge=1, le=1000)
    start: Annotated[Literal["median", "zero"], AnyCase] = setting("median", "Its first centre.")

    def __call__(self, rows: Rows, faulty: int, context: AggregationContext) -> Floats:
        previous = context.previous
        if previous is None:
            width, dtype = rows.matrix.shape[1], rows.matrix.dtype
            previous = rows.median() if self.start == "median" else np.zeros(width, dtype)
        for _ in range(self.iterations):
            lengths = rows.lengths(previous)
            tau = self.tau or statistics.median((lengths / 2).tolist()) * 2
            weights = _factors(lengths, tau) / rows.count
            moved = rows.weighted_sum(weights)
            _add_share(moved, 1 - weights.sum(), previous)
            previous = moved
        return previous
