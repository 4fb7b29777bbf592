"""DoubleSqueeze (Tang, Lian, Yu, Zhang and Liu 2019): error feedback on the workers and on the server."""

import numpy as np

from byzwire.common.components import setting
from byzwire.common.components.state import copy_of
from byzwire.common.methods.algorithms import ServerAlgorithm
from byzwire.common.methods.base import AnyCompressor, Stochastic
from byzwire.common.methods.estimators import Minibatch
from byzwire.common.methods.feedback import ErrorFeedback
from byzwire.common.methods.parts import Downlink, Parts
from byzwire.common.numerics import Floats
from byzwire.common.wire.broadcasts import Broadcast


class DoubleSqueeze(Stochastic):
    name: str = "double-squeeze"
    uplink: AnyCompressor = setting("sign")
    downlink: AnyCompressor = setting("sign")

    def parts(self) -> Parts:
        return Parts(Minibatch(self.batch), ErrorFeedback(), downlink=SqueezeAggregate())

    def step_share(self, dim: int, workers: int) -> float:
        return 1 / (1 + sum(1 / link.alpha(dim) - 1 for link in (self.uplink, self.downlink)))


class SqueezeAggregate(Downlink):
    """Everyone steps by C(v), where v is the aggregate plus what the last broadcast lost."""

    compresses = repeats_step = True

    def start(self, server: ServerAlgorithm) -> None:
        server.state.v = np.zeros_like(server.state.x)

    def direction(self, server: ServerAlgorithm, aggregate: Floats) -> Floats:
        v = server.state.v
        server.state.v = aggregate + (server.pending.taken_from(v) if server.pending else v)
        # A resume makes the broadcast again, so a compressor's own state may change only in `broadcast`.
        codec = server.codec.for_sender(copy_of(server.codec.state))
        message = codec.contract(server.state.v, 0, server.round + 1)
        server.pending = None if vars(codec.state) else message
        return message.dense(v.size)

    def broadcast(self, server: ServerAlgorithm) -> Broadcast:
        server.pending = server.pending or server.codec.contract(server.state.v, 0, server.round)
        return Broadcast(server.round, server.pending)
