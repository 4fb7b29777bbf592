"""Attacks that know the mean mu and the standard deviation sigma of the honest workers' new rows."""

from byzwire.common.wire.message import Message
from byzwire.worker.attacks.base import Attack, Turn


class Alie(Attack):
    """A Little Is Enough (Baruch et al. 2019): mu - z sigma, which hides within the honest spread."""

    OMNISCIENT = True

    name: str = "alie"
    z: float = 1.5

    def message(self, turn: Turn) -> Message:
        mu, sigma = turn.moments()
        return turn.steer(mu - self.z * sigma)


class Ipm(Attack):
    """Inner-product manipulation (Xie et al. 2020): -z mu, which points uphill."""

    OMNISCIENT = True

    name: str = "ipm"
    z: float = 0.1

    def message(self, turn: Turn) -> Message:
        mu, _ = turn.moments()
        return turn.steer(-self.z * mu)
