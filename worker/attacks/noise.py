"""An attack that needs no knowledge at all."""

from pydantic import Field

from byzwire.common.streams import normal
from byzwire.common.wire.message import Message
from byzwire.worker.attacks.base import Attack, Turn


class Gaussian(Attack):
    name: str = "gaussian"
    mean: float = 0.0
    scale: float = Field(default=1.0, ge=0)

    def message(self, turn: Turn) -> Message:
        return turn.steer(self.mean + self.scale * normal(turn.key, turn.half.g.size))
