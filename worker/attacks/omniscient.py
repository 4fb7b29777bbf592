"""Attacks that know the honest workers' new rows, with their mean mu and their standard deviation sigma."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from byzwire.common import plugins
from byzwire.common.aggregation.chain import Chain
from byzwire.common.aggregation.rows import Rows
from byzwire.common.arrays import Floats
from byzwire.common.component import AnyCase, Plugin, settled
from byzwire.common.errors import InputError
from byzwire.common.jit import reduction
from byzwire.common.settings.schema import Settings
from byzwire.common.streams import Purpose, Streams, generator
from byzwire.common.vector_math import squared_norm
from byzwire.common.wire.message import Message
from byzwire.worker.attacks.base import Attack, Turn
from byzwire.worker.intel import Intel

Strength = Annotated[float | Literal["optimal"], AnyCase]


class Omniscient(Attack):
    OMNISCIENT = True

    def message(self, turn: Turn) -> Message:
        intel, round = settled(turn.intel), turn.broadcast.round
        # The attackers collude, so one goal serves all who share this view.
        return turn.steer(intel.once(round, id(self), lambda: self.goal(intel, turn.settings, round)))

    @abstractmethod
    def goal(self, intel: Intel, settings: Settings, round: int) -> Floats: ...


class Directed(Omniscient):
    """An attack of strength z, which may be chosen anew in each round to move the aggregate most."""

    z: Strength

    @abstractmethod
    def aim(self, mu: Floats, sigma: Floats, z: float) -> Floats: ...

    def goal(self, intel: Intel, settings: Settings, round: int) -> Floats:
        mu, sigma = intel.moments(round)
        if self.z != "optimal":
            return self.aim(mu, sigma, self.z)
        honest, chain = intel.rows, Chain(settings.defense.chain)
        table = np.array([*honest, *honest[:1] * (settings.workers - len(honest))])
        guess = Streams(b"the server's own buckets are secret")

        def harm(z: float) -> float:
            with np.errstate(over="ignore"):
                table[len(honest) :] = self.aim(mu, sigma, z)
            if not np.isfinite(table[-1]).all():
                return -1.0
            result = chain(table, np.arange(len(table)), settled(settings.defense.tolerate), guess, round)
            return squared_norm(result - mu)

        finite = all(np.isfinite(row).all() for row in honest)
        return self.aim(mu, sigma, _most_harmful(harm) if finite else 0.0)


def _most_harmful(harm: Callable[[float], float]) -> float:
    """Try from 1/128 to 128, and then close in on the best from both sides."""
    harms = {z: harm(z) for z in (2**-7, 2**-4, *(2 ** (power / 2) for power in range(-5, 15)))}
    for halvings in range(2, 6):
        best, factor = max(harms, key=harms.__getitem__), 2**0.5**halvings
        harms |= {z: harm(z) for z in (best / factor, best * factor)}
    return max(harms, key=harms.__getitem__)


class Alie(Directed):
    """A Little Is Enough (Baruch et al. 2019): mu - z sigma, which hides within the honest spread."""

    name: str = "alie"
    z: Strength = 1.5

    def aim(self, mu: Floats, sigma: Floats, z: float) -> Floats:
        return mu - z * sigma


class Ipm(Directed):
    """Inner-product manipulation (Xie et al. 2020): -z mu, which points uphill."""

    name: str = "ipm"
    z: Strength = 0.1

    def aim(self, mu: Floats, sigma: Floats, z: float) -> Floats:
        return -z * mu


class Mimic(Omniscient):
    """Karimireddy, He and Jaggi (2022): copy one honest worker, so that its data counts for too much."""

    name: str = "mimic"
    worker: int = Field(default=0, ge=0)

    def require(self, honest: int) -> None:
        if self.worker >= honest:
            raise InputError(
                f"attack.worker: mimic copies one of the {honest} honest workers, counted from 0"
            )

    def goal(self, intel: Intel, settings: Settings, round: int) -> Floats:
        return intel.rows[self.worker]


@reduction
def _offset_along(row: Floats, mu: Floats, sigma: Floats) -> float:
    total = 0.0
    for j in range(row.size):
        total += (row[j] - mu[j]) * sigma[j]
    return total


class MinMax(Omniscient):
    """Shejwalkar and Houmansadr (2021): mu - gamma sigma, no farther from an honest row than they are apart.

    With u the unit vector along sigma and t = gamma |sigma|, its squared distance from row i is
    |r_i - mu|^2 + 2t u.(r_i - mu) + t^2, so the largest t is the root of a quadratic.
    """

    name: str = "min-max"

    def reach(self, distances: Floats, along: Floats) -> float:
        """The largest t, from the honest rows' squared distances and each u.(r_i - mu)."""
        squares = distances.mean(axis=1) - distances.mean() / 2
        return float((np.sqrt(np.maximum(along**2 + distances.max() - squares, 0)) - along).min())

    def goal(self, intel: Intel, settings: Settings, round: int) -> Floats:
        mu, sigma = intel.moments(round)
        length = math.sqrt(squared_norm(sigma))
        if not 0 < length < np.inf:
            return mu
        table = np.array(intel.rows)
        distances = Rows.of(table, np.arange(len(table))).distances()
        distances *= 2 * (len(table) - 1) * len(table) / distances.sum()  # Now in units of |sigma|^2.
        along = np.array([_offset_along(row, mu, sigma) for row in table]) / length**2
        return mu - self.reach(distances, along) * sigma


class MinSum(MinMax):
    """The same, with the sum of the squared distances in place of the largest."""

    name: str = "min-sum"

    def reach(self, distances: Floats, along: Floats) -> float:
        return float(np.sqrt(distances.mean(axis=1).max() - distances.mean() / 2))


class CustomAttack(Plugin, Omniscient):
    """A user's own function of the honest rows, which returns the goal."""

    ARGUMENTS = "honest, rng"

    def goal(self, intel: Intel, settings: Settings, round: int) -> Floats:
        honest, key = np.array(intel.rows), Streams.from_seed(settings.seed).key(Purpose.ATTACK, 0, round)
        with plugins.blaming(self.name):
            goal = self.target(honest, generator(key), **self.options)
            return plugins.as_vector(goal, honest.shape[1], honest.dtype)
