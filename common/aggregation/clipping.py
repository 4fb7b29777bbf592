"""The stages and the rule that shorten long rows."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from byzwire.common.aggregation.base import Rule, Stage
from byzwire.common.aggregation.rows import Rows
from byzwire.common.arrays import Floats
from byzwire.common.component import AnyCase


def _factors(lengths: Floats, longest: float) -> Floats:
    return np.asarray(np.divide(longest, lengths, out=np.ones(lengths.size), where=lengths > longest))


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
        zero = np.zeros_like(rows.table[0])
        return self.after(rows.median() if self.start == "median" else zero, rows, faulty)

    def after(self, previous: Floats, rows: Rows, faulty: int) -> Floats:
        centre = previous
        for _ in range(self.iterations):
            lengths = rows.lengths(centre)
            weights = _factors(lengths, self.tau or np.median(lengths / 2) * 2) / rows.count
            limit = np.finfo(centre.dtype).max
            with np.errstate(over="ignore"):  # Only by rounding.
                centre = (rows.weighted_sum(weights) + float(1 - weights.sum()) * centre).clip(-limit, limit)
        return centre
