"""ZO-HessAware (Ye, Huang, Fang, Li, Zhang 2018): descent along directions drawn with covariance H^-1.

A search is a generator. It yields a batch of points and is sent their values, so whoever drives it decides
how they are evaluated, and counts them.
"""

import math
from collections.abc import Callable, Generator
from typing import Annotated, Literal

import numpy as np

from byzwire.common.components import AnyCase, Section, setting
from byzwire.common.numerics import Floats, zeroth_order

Search = Generator[Floats, Floats, None]
Kind = Annotated[Literal["plain", "gauss", "diag"], AnyCase]
Root = Callable[[Floats], Floats]  # Multiplies each row by H^(-1/2).


class Descent(Section):
    method: Kind = setting("plain", "How the Hessian is estimated.")
    descent_checking: bool = setting(False, "Draw more directions while a step does not descend.")
    step: float | None = setting(None, "Its length; else 0.5 for `gauss`, or 0.04.", gt=0)
    mu: float = setting(0.01, "The distance of the probes.", gt=0)
    batch: int | None = setting(None, "Directions in a step; else 100, or 50.", ge=1, le=100_000)
    cap: int = setting(200, "The most of those, under descent checking.", ge=1, le=100_000)
    period: int = setting(20, "The steps between estimates, in `gauss`.", ge=1)
    nu: float = setting(0.85, "The weight of the past, in `diag`.", gt=0, lt=1)
    floor: float = setting(0.1, "The least curvature, as a share of the Hessian's scale.", gt=0)
    normalized: bool = setting(False, "Take steps of a fixed length.")

    @property
    def directions(self) -> int:
        return self.batch or (50 if self.descent_checking else 100)

    def search(
        self,
        x: Floats,
        project: Callable[[Floats], Floats],
        rng: np.random.Generator,
        root: Root = np.asarray,
    ) -> Search:
        """It never ends. Each point that it visits is yielded alone, and lies where `project` puts it."""
        step = self.step or (0.5 if self.method == "gauss" else 0.04)  # Gauss's H has the scale of f.
        squares, count = np.zeros_like(x), 0
        (value,) = yield x[None]
        while True:
            if self.method == "gauss" and count % self.period == 0:
                root = yield from self._sampled_root(x, value, rng)
            total, drawn = np.zeros_like(x), 0
            while True:
                directions = root(rng.standard_normal((self.directions, x.size), x.dtype))
                if self.normalized and self.method != "plain":
                    directions /= _rms(directions)
                values = yield zeroth_order.probes(x, directions, self.mu, central=False)
                total += zeroth_order.weighted_sum(zeroth_order.slopes(values, self.mu, value), directions)
                drawn += self.directions
                gradient = total / drawn
                trial = project(x - step * (gradient / _rms(gradient) if self.normalized else gradient))
                (trial_value,) = yield trial[None]
                if not self.descent_checking or trial_value <= value or drawn >= self.cap:
                    break
            x, value, count = trial, trial_value, count + 1
            if self.method == "diag":
                squares = self.nu * squares + (1 - self.nu) * gradient**2
                diagonal = squares / (1 - self.nu**count)
                if diagonal.any():
                    root = scaling_by(np.maximum(diagonal, self.floor * diagonal.mean()))

    def _sampled_root(
        self, x: Floats, value: float, rng: np.random.Generator
    ) -> Generator[Floats, Floats, Root]:
        """H = lambda I + the mean of c u u^T, held as a thin SVD."""
        directions = rng.standard_normal((self.directions, x.size), x.dtype)
        values = yield zeroth_order.probes(x, directions, self.mu, central=True)
        curvatures = np.abs(values.reshape(2, -1).sum(axis=0) - 2 * value) / (2 * self.mu**2)
        directions *= np.sqrt(curvatures / self.directions)[:, None].astype(x.dtype)
        _, singular, basis = np.linalg.svd(directions, full_matrices=False)
        least = self.floor * float(singular[0]) ** 2
        if not least:
            return np.asarray
        extra = 1 / np.sqrt(least + singular**2) - 1 / math.sqrt(least)
        return lambda rows: rows / math.sqrt(least) + (rows @ basis.T * extra) @ basis


def scaling_by(diagonal: Floats) -> Root:
    factors = 1 / np.sqrt(diagonal)
    return lambda rows: rows * factors


def _rms(values: Floats) -> float:
    return math.sqrt(float(np.vdot(values, values)) / values.size) or 1.0
