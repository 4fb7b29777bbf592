"""Attacks that need no knowledge of the honest workers."""

from byzwire.common.components import setting
from byzwire.common.compression.message import Message
from byzwire.common.config.plan import Plan
from byzwire.common.models.base import Loss
from byzwire.common.numerics import Floats, normal
from byzwire.worker.attacks.base import BaseAttack, Turn


class BitFlip(BaseAttack):
    name: str = "bit-flip"

    def message(self, turn: Turn) -> Message:
        message = turn.honest()
        return message.carrying(-message.floats)

    def statistics(self, turn: Turn, honest: Floats) -> Floats:
        return -honest


class LabelFlip(BaseAttack):
    name: str = "label-flip"

    def loss(self, loss: Loss, plan: Plan) -> Loss:
        return loss.flipped()


class Gaussian(BaseAttack):
    name: str = "gaussian"
    mean: float = setting(0.0, "The noise's mean.")
    scale: float = setting(1.0, "Its deviation.", ge=0)

    def message(self, turn: Turn) -> Message:
        return turn.steer(self.mean + self.scale * normal(turn.key, turn.worker.own.g.size))

    def statistics(self, turn: Turn, honest: Floats) -> Floats:
        return (self.mean + self.scale * normal(turn.key, honest.size)).astype(honest.dtype)
