"""The regulariser: strength/2 times the sum of x^2, or of x^2/(1 + x^2) in its nonconvex form."""

from dataclasses import dataclass

import numpy as np

from byzwire.common.numerics import Floats, kernel, reduction


@kernel
def _add_gradient(x: Floats, strength: float, bend: float, out: Floats) -> None:
    for j in range(x.size):
        damping = 1 + bend * x[j] * x[j]
        out[j] += strength * x[j] / (damping * damping)


@reduction
def _total(x: Floats, bend: float) -> float:
    total = 0.0
    for j in range(x.size):
        square = np.float64(x[j]) ** 2
        total += square / (1 + bend * square)
    return total


@dataclass(frozen=True)
class Penalty:
    strength: float
    nonconvex: bool

    def value(self, x: Floats) -> float:
        return self.strength / 2 * _total(x, float(self.nonconvex)) if self.strength else 0.0

    def add_gradient(self, x: Floats, out: Floats) -> None:
        """`out` may be longer than `x`: the rest of it is not regularised."""
        if self.strength:
            _add_gradient(x, self.strength, float(self.nonconvex), out)
