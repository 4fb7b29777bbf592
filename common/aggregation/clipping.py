"""The stages and the rule that shorten long rows."""

import statistics
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from byzwire.common.aggregation.base import Rule, Stage
from byzwire.common.aggregation.rows import Rows
from byzwire.common.arrays import Floats
from byzwire.common.component import AnyCase
from byzwire.common.jit import kernel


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


class Clip(Stage):
    name: str = "clip"
    norm: float = Field(default=2.0, gt=0)

    def least_rows(self, faulty: int) -> int:
        return 1

    def __call__(self, rows: Rows, faulty: int, key: int) -> Rows:
        return rows.scaled(_factors(rows.lengths(), self.norm))


class AdaptiveClipping(Stage):
    """ARC (Allouah et al. 2025): clip the floor(2f(n - f)/n) longest rows to the next norm."""

    name: str = "arc"

    def __call__(self, rows: Rows, faulty: int, key: int) -> Rows:
        lengths, clipped = rows.lengths(), 2 * faulty * (rows.count - faulty) // rows.count
        return rows.scaled(_factors(lengths, np.sort(lengths)[-1 - clipped]))


class CenteredClipping(Rule):
    """Karimireddy, He and Jaggi (2021): move the last aggregate by the mean clipped offset from it."""

    REMEMBERS = True

    name: str = "centered-clipping"
    tau: float | None = Field(default=None, gt=0)
    iterations: int = Field(default=1, ge=1, le=1000)
    start: Annotated[Literal["median", "zero"], AnyCase] = "median"

    def __call__(self, rows: Rows, faulty: int) -> Floats:
        start = rows.median() if self.start == "median" else np.zeros(rows.table.shape[1], rows.table.dtype)
        return self.after(start, rows, faulty)

    def after(self, previous: Floats, rows: Rows, faulty: int) -> Floats:
        for _ in range(self.iterations):
            lengths = rows.lengths(previous)
            tau = self.tau or statistics.median((lengths / 2).tolist()) * 2
            weights = _factors(lengths, tau) / rows.count
            moved = rows.weighted_sum(weights)
            _add_share(moved, 1 - weights.sum(), previous)
            previous = moved
        return previous
