"""The methods that remember what a compressor has lost, and add it to the next message."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from byzwire.common.components import copy_of, derived, setting
from byzwire.common.compression.message import Message
from byzwire.common.methods.algorithms import ServerAlgorithm, WorkerAlgorithm
from byzwire.common.methods.base import AnyCompressor, Stochastic
from byzwire.common.methods.estimators import Minibatch
from byzwire.common.methods.feedback import ErrorFeedback
from byzwire.common.methods.parts import Downlink, Parts
from byzwire.common.numerics import Floats
from byzwire.common.wire.broadcasts import Broadcast


class EcqSgd(Stochastic):
    """ECQ-SGD (Wu, Huang, Huang and Zhang 2018). It is stable if alpha^2 omega + (beta - alpha)^2 < 1."""

    name: str = "ecq-sgd"
    uplink: AnyCompressor = setting("qsgd")
    alpha: float = derived("The share of the error that is sent again; beta/(1 + omega).", ge=0)
    beta: float = setting(0.9, "The share of the error that is kept for the next round.", ge=0, le=1)

    def parts(self) -> Parts:
        return Parts(Minibatch(self.batch), FadingError(self.alpha, self.beta))

    def resolve(self, dim: int, rows: int) -> Self:
        method = super().resolve(dim, rows)
        return method.filled(alpha=self.beta / (1 + method.omega(dim)))


@dataclass
class FadingError(ErrorFeedback):
    needs_unbiased = True

    alpha: float
    beta: float

    def send(self, worker: WorkerAlgorithm) -> Message:
        sample, error = worker.estimate(), worker.state.error
        message = worker.compress(sample + self.alpha * error)
        error[:] = message.taken_from(self.beta * error + sample)
        return message


class DoubleSqueeze(Stochastic):
    """DoubleSqueeze (Tang, Lian, Yu, Zhang and Liu 2019): error feedback on the workers and on the server."""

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
        server.downlink.v = np.zeros_like(server.state.x)

    def direction(self, server: ServerAlgorithm, aggregate: Floats) -> Floats:
        v = server.downlink.v
        server.downlink.v = aggregate + (server.pending.taken_from(v) if server.pending else v)
        # A resume makes the broadcast again, so a compressor's own state may change only in `broadcast`.
        codec = server.codec
        codec = codec.for_sender(copy_of(codec.state)) if codec.may_remember else codec
        message = codec.contract(server.downlink.v, 0, server.round + 1)
        server.pending = None if vars(codec.state) else message
        return message.dense(v.size)

    def broadcast(self, server: ServerAlgorithm) -> Broadcast:
        server.pending = server.pending or server.codec.contract(server.downlink.v, 0, server.round)
        return Broadcast(server.round, server.pending)
