"""Black-box attacks on one example.

Each searches over z, the change of the input in units of the radius, so that no setting depends on the
data's scale. It is sent the margin loss of each z, which is negative where the model is fooled.
"""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from itertools import count
from typing import ClassVar

import numpy as np

from byzwire.auditing.descent import Descent, Kind, Search
from byzwire.common.components import Component, Registry, setting
from byzwire.common.numerics import Floats, zeroth_order


@dataclass(frozen=True)
class Region:
    low: Floats  # The input's range, as values of z.
    high: Floats
    rng: np.random.Generator
    fooling: Floats | None  # Another example, which the model puts in a class that the attacker wants.

    @property
    def origin(self) -> Floats:
        return np.zeros_like(self.low)

    def in_range(self, z: Floats) -> Floats:
        return np.minimum(np.maximum(z, self.low), self.high)

    def project(self, z: Floats) -> Floats:
        return self.in_range(z).clip(-1, 1)

    def normal(self, rows: int) -> Floats:
        return self.rng.standard_normal((rows, self.low.size), np.float32)


class Evasion(Component):
    LABELS_ONLY: ClassVar[bool] = False  # It is sent -1 where the model is fooled, and otherwise 1.

    name: str

    @abstractmethod
    def attack(self, region: Region) -> Search: ...


class Zoha(Evasion, Descent):
    normalized: bool = True
    step: float | None = setting(0.5, "The length of a step, in radii.", gt=0)
    mu: float = setting(0.05, gt=0)

    def attack(self, region: Region) -> Search:
        return self.search(region.origin, region.project, region.rng)


class ZohaGauss(Zoha):
    name: str = "zoha-gauss"
    method: Kind = "gauss"


class ZohaGaussChecked(ZohaGauss):
    name: str = "zoha-gauss-dc"
    descent_checking: bool = True


class ZohaDiag(Zoha):
    name: str = "zoha-diag"
    method: Kind = "diag"
    floor: float = setting(1.0, gt=0)


class ZohaDiagChecked(ZohaDiag):
    name: str = "zoha-diag-dc"
    descent_checking: bool = True


class PgdNes(Evasion):
    """Ilyas et al. (2018): signed steps with momentum, halved when the loss stops falling."""

    name: str = "pgd-nes"
    pairs: int = setting(25, "The pairs of probes in a step.", ge=1, le=100_000)
    sigma: float = setting(0.05, "Their distance, in radii.", gt=0)
    momentum: float = setting(0.9, "The weight of the past gradients.", ge=0, lt=1)
    step: float = setting(0.5, "The length of a step, in radii.", gt=0)
    plateau: int = setting(20, "The steps with no fall, after which the step is halved.", ge=1)

    def attack(self, region: Region) -> Search:
        z, velocity, step = region.origin, region.origin, self.step
        recent: deque[float] = deque(maxlen=self.plateau + 1)
        while True:
            directions = region.normal(self.pairs)
            values = yield zeroth_order.probes(z, directions, self.sigma, central=True)
            gradient = zeroth_order.weighted_sum(zeroth_order.slopes(values, self.sigma), directions)
            velocity = self.momentum * velocity + (1 - self.momentum) * gradient
            z = region.project(z - step * np.sign(velocity))
            recent.append((yield z[None])[0])
            if len(recent) > self.plateau and recent[-1] >= recent[0]:
                step = max(step / 2, self.step / 64)
                recent.clear()


class Zoo(Evasion):
    """Chen et al. (2017): central differences on random coordinates, each with an Adam of its own."""

    name: str = "zoo"
    coordinates: int = setting(64, "The features probed in a step.", ge=1, le=100_000)
    mu: float = setting(0.05, "The distance of the probes, in radii.", gt=0)
    step: float = setting(2.0, "The length of a step, in radii.", gt=0)

    def attack(self, region: Region) -> Search:
        z, size = region.origin, min(self.coordinates, region.low.size)
        first, second, visits = np.zeros((3, z.size))
        while True:
            at, axes = region.rng.choice(z.size, size, replace=False), np.zeros((size, z.size), np.float32)
            axes[np.arange(size), at] = 1
            slopes = zeroth_order.slopes((yield zeroth_order.probes(z, axes, self.mu, central=True)), self.mu)
            first[at], second[at] = 0.9 * first[at] + 0.1 * slopes, 0.999 * second[at] + 0.001 * slopes**2
            visits[at] += 1
            spread = np.sqrt(second[at] / (1 - 0.999 ** visits[at]))
            z = z.copy()
            z[at] -= self.step * first[at] / (1 - 0.9 ** visits[at]) / np.where(spread > 0, spread, 1)
            z = region.project(z)
            yield z[None]


class Nattack(Evasion):
    """Li et al. (2019): move the mean of a distribution of candidates toward those of low loss."""

    name: str = "nattack"
    batch: int = setting(20, "The candidates in a step.", ge=2, le=100_000)
    sigma: float = setting(1.0, "The spread of the candidates.", gt=0)
    step: float = setting(3.0, "The length of a step, in radii.", gt=0)

    def attack(self, region: Region) -> Search:
        theta = region.origin
        while True:
            directions = region.normal(self.batch)
            points = zeroth_order.probes(theta, directions, self.sigma, central=False)
            values = yield region.project(np.tanh(points))
            scores = (values - values.mean()) / (values.std() or 1)
            gradient = zeroth_order.weighted_sum(scores / self.batch, directions)
            theta = theta - self.step / self.sigma * gradient


class Evolutionary(Evasion):
    """Dong et al. (2019): walk toward the example from a point that fools the model, by labels alone.

    The walk shortens the Euclidean distance. Now and then its direction is tried at the full radius.
    """

    LABELS_ONLY = True

    name: str = "evolutionary"
    share: float = setting(0.05, "The share of the features that a trial changes.", gt=0, le=1)
    sigma: float = setting(0.03, "The size of a trial, as a share of the distance.", gt=0)
    period: int = setting(30, "The trials between adjustments.", ge=1)

    def attack(self, region: Region) -> Search:
        z = yield from self._start(region)
        rng, size = region.rng, max(min(2, z.size), round(self.share * z.size))
        path, variances = np.zeros(z.size), np.ones(z.size)
        mu, kept, length = 0.01, 0, float(np.linalg.norm(z))
        for tried in count(1):
            at = np.argpartition(rng.standard_exponential(z.size) / variances, size - 1)[:size]
            noise = np.sqrt(variances[at]) * rng.standard_normal(size)
            trial = (1 - mu) * z
            trial[at] += self.sigma * length * noise
            trial = region.in_range(trial)
            if (shorter := float(np.linalg.norm(trial))) < length and (yield trial[None])[0] < 0:
                z, length, kept = trial, shorter, kept + 1
                path *= 0.99
                path[at] += math.sqrt(0.01 * 1.99) * noise
                variances = 0.999 * variances + 0.001 * path**2
            if tried % self.period == 0:
                mu, kept = min(0.5, max(1e-7, mu * math.exp(kept / self.period - 0.2))), 0
                stretch = np.float32(2 ** (tried // self.period % 4) * math.sqrt(z.size) / length)
                yield region.project(z * stretch)[None]

    def _start(self, region: Region) -> Generator[Floats, Floats, Floats]:
        """Bisect toward the example from another one, or else from noise that fools the model."""
        z = region.fooling
        for tries in count():
            if z is not None:
                break
            noise = region.in_range(region.normal(16) * 2.0 ** min(tries / 2, 30))
            z = next((row for row, value in zip(noise, (yield noise), strict=True) if value < 0), None)
        assert z is not None
        near = region.origin
        for _ in range(10):
            middle = (near + z) / 2
            near, z = (near, middle) if (yield middle[None])[0] < 0 else (middle, z)
        return z


EVASIONS: Registry[Evasion] = Registry(
    "attack", Zoo, PgdNes, ZohaGauss, ZohaGaussChecked, ZohaDiag, ZohaDiagChecked, Nattack, Evolutionary
)
