"""Attacks that run the honest protocol on the attacker's own, and get one thing backwards."""

from byzwire.common.models.base import Loss
from byzwire.common.wire.message import Message
from byzwire.worker.attacks.base import Attack, Turn


class BitFlip(Attack):
    name: str = "bit-flip"

    def message(self, turn: Turn) -> Message:
        message = turn.honest()
        return message.carrying(-message.floats)


class LabelFlip(Attack):
    name: str = "label-flip"

    def loss(self, loss: Loss) -> Loss:
        return loss.flipped()
