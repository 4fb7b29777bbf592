"""An attack that needs no knowledge at all."""

from byzwire.common.components import setting
from byzwire.common.compression.message import Message
from byzwire.common.numerics.draws import normal
from byzwire.worker.attacks.base import BaseAttack, Turn


class Gaussian(BaseAttack):
    name: str = "gaussian"
    mean: float = setting(0.0, "The noise's mean.")
    scale: float = setting(1.0, "Its deviation.", ge=0)

    def message(self, turn: Turn) -> Message:
        return turn.steer(self.mean + self.scale * normal(turn.key, turn.worker.state.g.size))
