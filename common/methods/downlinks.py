"""The downlinks that several methods share."""

from dataclasses import dataclass
from typing import Any

from byzwire.common.compression.message import Message
from byzwire.common.methods.algorithms import ServerAlgorithm
from byzwire.common.methods.estimators import HEADS, TAILS
from byzwire.common.methods.parts import Downlink
from byzwire.common.numerics import Purpose, uniform
from byzwire.common.wire.broadcasts import Broadcast


class Ef21Downlink(Downlink):
    """The workers' point w chases the server's x through compressed corrections."""

    compresses = True

    def start(self, server: ServerAlgorithm) -> None:
        server.downlink.w = server.state.x.copy()

    def broadcast(self, server: ServerAlgorithm) -> Broadcast:
        if server.codec.is_dense:  # x itself, since w + (x - w) would round.
            message = super().broadcast(server).message
        else:
            message = server.codec.contract(server.state.x - server.downlink.w, 0, server.round)
        message.apply(server.downlink.w)
        return Broadcast(server.round, message)

    def point(self, server: ServerAlgorithm) -> Any:
        return server.downlink.w


@dataclass
class SendAggregate(Downlink):
    """The aggregate, by which every worker takes the server's step, and a coin with chance `p` of heads."""

    repeats_step = True

    p: float = 0.0

    def broadcast(self, server: ServerAlgorithm) -> Broadcast:
        heads = uniform(server.secret.key(Purpose.COIN, 0, server.round), 1)[0] < self.p
        return Broadcast(server.round, Message(server.state.aggregate), HEADS if heads else TAILS)
