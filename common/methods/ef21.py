"""Byz-EF21 and Byz-EF21-BC (Rammal et al. 2024): error feedback, for contractive compressors.

Each row chases its worker's gradient through compressed corrections. With a compressed downlink, the
workers' point w chases the server's model x in the same way.
"""

from pydantic import Field

from byzwire.common.arrays import Floats
from byzwire.common.compressors.identity import Identity
from byzwire.common.compressors.top_k import TopK
from byzwire.common.methods.base import AnyCompressor, Broadcast, Context, Method, ServerHalf, WorkerHalf
from byzwire.common.methods.stochastic import MomentumWorker, Stochastic
from byzwire.common.models.base import Loss
from byzwire.common.streams import Streams
from byzwire.common.wire.message import Message


class Ef21(Method):
    name: str = "byz-ef21"
    uplink: AnyCompressor = TopK()

    def step_share(self, dim: int, workers: int) -> float:
        # A coordinate waits about 1/alpha rounds on each link. Top-K sends what matters sooner.
        links = (self.uplink, self.downlink)
        return 1 / (1 + sum((1 / link.alpha(dim) - 1) * (1 if link.unbiased else 1 / 3) for link in links))

    def server(self, context: Context, x: Floats, workers: int, secret: Streams) -> ServerHalf:
        return Ef21Server(self, context, x, workers)

    def worker(self, context: Context, loss: Loss, worker: int) -> WorkerHalf:
        return Ef21Worker(self, context, loss, worker)


class Ef21Bidirectional(Ef21):
    COMPRESSES_DOWNLINK = True

    name: str = "byz-ef21-bc"
    downlink: AnyCompressor = TopK()


class Ef21Momentum(Ef21, Stochastic):
    """EF21-SGDM (Fatkhullin et al. 2023): the rows chase a running mean of minibatch gradients."""

    COMPRESSES_DOWNLINK = True

    name: str = "byz-ef21-sgdm"
    momentum: float = Field(default=0.9, ge=0, lt=1)

    def worker(self, context: Context, loss: Loss, worker: int) -> WorkerHalf:
        return Ef21MomentumWorker(self, context, loss, worker, self.momentum)


class Ef21Server(ServerHalf):
    STATE = (*ServerHalf.STATE, "w")

    def __init__(self, method: Method, context: Context, x: Floats, workers: int) -> None:
        super().__init__(method, context, x, workers)
        self.w = x.copy()

    def broadcast(self, round: int) -> Broadcast:
        if isinstance(self.method.downlink, Identity):  # x itself, since w + (x - w) would round.
            message = Message(self.x.copy(), overwrite=True)
        else:
            message = self.context.downlink.contract(self.x - self.w, 0, round)
        message.apply(self.w)
        return Broadcast(round, message)

    def point(self) -> Floats:
        return self.w


class Ef21Worker(WorkerHalf):
    def reply(self, broadcast: Broadcast) -> Message:
        error = self.gradient(broadcast.round)
        error -= self.g
        return self.context.uplink.contract(error, self.worker, broadcast.round)


class Ef21MomentumWorker(MomentumWorker, Ef21Worker):
    STATE = MomentumWorker.STATE
