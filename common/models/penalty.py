"""The regulariser: strength/2 times the sum of x^2, or of x^2/(1 + x^2) in its nonconvex form."""

from dataclasses import dataclass

import numpy as np

from byzwire.common.arrays import Floats
from byzwire.common.jit import kernel


@kernel
def _add_gradient(x: Floats, strength: float, bend: float, out: Floats) -> None:
    for j in range(x.size):
        damping = 1 + bend * x[j] * x[j]
        out[j] += strength * x[j] / (damping * damping)


@dataclass(frozen=True)
class Penalty:
    strength: float
    nonconvex: bool

    def value(self, x: Floats) -> float:
        if not self.strength:
            return 0.0
        squares = np.square(x, dtype=float)
        return self.strength / 2 * float((squares / (1 + squares) if self.nonconvex else squares).sum())

    def add_gradient(self, x: Floats, out: Floats) -> None:
        """`out` may be longer than `x`: the rest of it is not regularised."""
        if self.strength:
            _add_gradient(x, self.strength, float(self.nonconvex), out)
