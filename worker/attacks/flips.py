"""Attacks that run the honest protocol on the attacker's own, and get one thing backwards."""

from byzwire.common.compression.message import Message
from byzwire.common.config.plan import Plan
from byzwire.common.models.base import Loss
from byzwire.worker.attacks.base import BaseAttack, Turn


class BitFlip(BaseAttack):
    name: str = "bit-flip"

    def message(self, turn: Turn) -> Message:
        message = turn.honest()
        return message.carrying(-message.floats)


class LabelFlip(BaseAttack):
    name: str = "label-flip"

    def loss(self, loss: Loss, plan: Plan) -> Loss:
        return loss.flipped()
