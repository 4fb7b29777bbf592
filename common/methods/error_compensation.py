"""ECQ-SGD and DoubleSqueeze: what a compressor loses is remembered, and added to the next message."""

from typing import Self

import numpy as np
from pydantic import Field

from byzwire.common.arrays import Floats
from byzwire.common.component import settled
from byzwire.common.compressors.qsgd import Qsgd
from byzwire.common.compressors.sign import Sign
from byzwire.common.methods.base import AnyCompressor, Broadcast, Context, ServerHalf, WorkerHalf
from byzwire.common.methods.stochastic import Memoryless, MemorylessServer, StochasticWorker
from byzwire.common.models.base import Loss
from byzwire.common.streams import Streams
from byzwire.common.wire.message import Message


class CompensatingWorker(StochasticWorker):
    STATE = (*StochasticWorker.STATE, "error")

    def __init__(self, method: Memoryless, context: Context, loss: Loss, worker: int) -> None:
        super().__init__(method, context, loss, worker)
        self.error = np.zeros_like(self.x)

    def start(self, round: int) -> Message:
        self.error[:] = 0
        return super().start(round)


class EcqSgd(Memoryless):
    """Wu, Huang, Huang and Zhang (2018). It is stable if alpha^2 omega + (beta - alpha)^2 < 1."""

    NEEDS_UNBIASED = True

    name: str = "ecq-sgd"
    uplink: AnyCompressor = Qsgd()
    alpha: float | None = Field(default=None, ge=0)
    beta: float = Field(default=0.9, ge=0, le=1)

    def resolve(self, dim: int, rows: int) -> Self:
        method = super().resolve(dim, rows)
        return method.updated(alpha=self.beta / (1 + method.omega(dim)) if self.alpha is None else self.alpha)

    def worker(self, context: Context, loss: Loss, worker: int) -> WorkerHalf:
        return EcqWorker(self, context, loss, worker)


class EcqWorker(CompensatingWorker):
    def __init__(self, method: EcqSgd, context: Context, loss: Loss, worker: int) -> None:
        super().__init__(method, context, loss, worker)
        self._alpha, self._beta = settled(method.alpha), method.beta

    def reply(self, broadcast: Broadcast) -> Message:
        sample = self.gradient(broadcast.round)
        message = self.context.uplink.estimate(
            sample + self._alpha * self.error, self.worker, broadcast.round
        )
        self.error = message.taken_from(self._beta * self.error + sample)
        return message


class DoubleSqueeze(Memoryless):
    """Tang, Lian, Yu, Zhang and Liu (2019): compensation on the workers and on the server."""

    COMPRESSES_DOWNLINK = True

    name: str = "double-squeeze"
    uplink: AnyCompressor = Sign()
    downlink: AnyCompressor = Sign()

    def step_share(self, dim: int, workers: int) -> float:
        return 1 / (1 + sum(1 / link.alpha(dim) - 1 for link in (self.uplink, self.downlink)))

    def server(self, context: Context, x: Floats, workers: int, secret: Streams) -> ServerHalf:
        return DoubleSqueezeServer(self, context, x, workers)

    def worker(self, context: Context, loss: Loss, worker: int) -> WorkerHalf:
        return DoubleSqueezeWorker(self, context, loss, worker)


class DoubleSqueezeServer(MemorylessServer):
    """The state is v, the last aggregate plus the error before it. The broadcast and the new error follow."""

    STATE = (*MemorylessServer.STATE, "v")

    def __init__(self, method: DoubleSqueeze, context: Context, x: Floats, workers: int) -> None:
        super().__init__(method, context, x, workers)
        self.v = np.zeros_like(x)
        self._message: Message | None = None

    def broadcast(self, round: int) -> Broadcast:
        if self._message is None:  # After a resume.
            self._message = self.context.downlink.contract(self.v, 0, round)
        return Broadcast(round, self._message)

    def error(self) -> Floats:
        return self._message.taken_from(self.v) if self._message else self.v

    def move(self, aggregate: Floats, round: int) -> None:
        self.v = aggregate + self.error()
        self._message = self.context.downlink.contract(self.v, 0, round + 1)
        super().move(self._message.dense(self.x.size), round)


class DoubleSqueezeWorker(CompensatingWorker):
    def follow(self, broadcast: Broadcast) -> None:
        self.context.move(self.x, broadcast.message.dense(self.x.size), broadcast.round - 1)

    def reply(self, broadcast: Broadcast) -> Message:
        v = self.gradient(broadcast.round) + self.error
        message = self.context.uplink.contract(v, self.worker, broadcast.round)
        self.error = message.taken_from(v)
        return message
