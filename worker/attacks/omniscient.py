"""Attacks that know the honest workers' new rows, with their mean mu and their standard deviation sigma."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np

from byzwire.common.aggregation.rows import Rows
from byzwire.common.components import AnyCase, setting
from byzwire.common.compression.message import Message
from byzwire.common.errors import InputError
from byzwire.common.numerics import Floats, reduction, squared_norm
from byzwire.worker.attacks.base import BaseAttack, Turn

Strength = Annotated[float | Literal["optimal"], AnyCase]


def require_view(title: str, honest: int, *, private: bool) -> bool:
    if private:
        raise InputError(f"attack: {title} must know the honest workers' data, which is private here")
    if not honest:
        raise InputError(f"{title} needs at least one honest worker to shadow")
    return True


class Omniscient(BaseAttack):
    def watches(self, honest: int, *, private: bool) -> bool:
        return require_view(self.title, honest, private=private)

    def message(self, turn: Turn) -> Message:
        # The attackers collude, so one goal serves all who share this view.
        return turn.steer(turn.view.once(turn.broadcast.round, id(self), lambda: self.goal(turn)))

    @abstractmethod
    def goal(self, turn: Turn) -> Floats: ...


class Directed(Omniscient):
    """An attack of strength z, which may be chosen anew in each round to move the aggregate most."""

    z: Strength = setting(..., "The strength, or `optimal` for the one that moves the aggregate most.")

    @abstractmethod
    def aim(self, mu: Floats, sigma: Floats, z: float) -> Floats: ...

    def goal(self, turn: Turn) -> Floats:
        mu, sigma = turn.view.moments(turn.broadcast.round)
        if self.z != "optimal":
            return self.aim(mu, sigma, self.z)
        honest = turn.view.rows
        rows = np.array([*honest, *honest[:1] * (turn.plan.settings.workers - len(honest))])

        def harm(z: float) -> float:
            with np.errstate(over="ignore"):
                rows[len(honest) :] = self.aim(mu, sigma, z)
            if not np.isfinite(rows[-1]).all():
                return -1.0
            return squared_norm(turn.try_chain(rows) - mu)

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
    worker: int = setting(0, "The honest worker to copy.", ge=0)

    def watches(self, honest: int, *, private: bool) -> bool:
        if self.worker >= honest > 0:
            raise InputError(f"attack.worker: mimic copies one of the {honest} honest workers, from 0")
        return super().watches(honest, private=private)

    def goal(self, turn: Turn) -> Floats:
        return turn.view.rows[self.worker]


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

    def goal(self, turn: Turn) -> Floats:
        mu, sigma = turn.view.moments(turn.broadcast.round)
        length = math.sqrt(squared_norm(sigma))
        if not 0 < length < np.inf:
            return mu
        rows = np.array(turn.view.rows)
        distances = Rows.of(rows, np.arange(len(rows))).distances()
        distances *= 2 * (len(rows) - 1) * len(rows) / distances.sum()  # Now in units of |sigma|^2.
        along = np.array([_offset_along(row, mu, sigma) for row in rows]) / length**2
        return mu - self.reach(distances, along) * sigma


class MinSum(MinMax):
    """The same, with the sum of the squared distances in place of the largest."""

    name: str = "min-sum"

    def reach(self, distances: Floats, along: Floats) -> float:
        return float(np.sqrt(distances.mean(axis=1).max() - distances.mean() / 2))
