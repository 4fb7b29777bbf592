"""What MARINA and DASHA-PAGE share.

The server broadcasts the aggregate, by which everyone steps, and a coin. On heads the workers compute
their full gradients; on tails, only a minibatch's difference of gradients.
"""

from abc import abstractmethod
from typing import Self

import numpy as np
from pydantic import Field

from byzwire.common.arrays import Floats
from byzwire.common.component import settled
from byzwire.common.compressors.rand_k import RandK
from byzwire.common.methods.base import AnyCompressor, Broadcast, Context, Method, ServerHalf, WorkerHalf
from byzwire.common.models.base import Loss
from byzwire.common.streams import Purpose, Streams, uniform
from byzwire.common.wire.message import Message

TAILS, HEADS = 0, 1


class VarianceReduced(Method):
    NEEDS_UNBIASED = True

    uplink: AnyCompressor = RandK()
    batch: int | None = Field(default=None, ge=1)
    p: float | None = Field(default=None, gt=0, le=1)

    @property
    def needs_rows(self) -> bool:
        return self.batch is None or self.p is None

    def resolve(self, dim: int, rows: int) -> Self:
        method = super().resolve(dim, rows)
        batch = self.batch or max(1, rows // 100)
        return method.updated(batch=batch, p=self.p or method.default_p(dim, min(1.0, batch / rows)))

    @abstractmethod
    def default_p(self, dim: int, sampled: float) -> float:
        """The chance of heads, where a minibatch is the share `sampled` of a worker's rows."""

    def server(self, context: Context, x: Floats, workers: int, secret: Streams) -> ServerHalf:
        return CoinServer(self, context, x, workers, secret)


class CoinServer(ServerHalf):
    STATE = (*ServerHalf.STATE, "g")

    def __init__(self, method: VarianceReduced, context: Context, x: Floats, workers: int, secret: Streams):
        super().__init__(method, context, x, workers)
        self.g: Floats = np.zeros_like(x)
        self._p = settled(method.p)
        self._secret = secret

    def broadcast(self, round: int) -> Broadcast:
        heads = uniform(self._secret.key(Purpose.COIN, 0, round), 1)[0] < self._p
        return Broadcast(round, Message(self.g), HEADS if heads else TAILS)

    def step(self, aggregate: Floats, round: int) -> None:
        super().step(aggregate, round)
        self.g = aggregate


class DifferenceWorker(WorkerHalf):
    """`anchor` is the last point that it answered, from which it takes its differences."""

    STATE = (*WorkerHalf.STATE, "anchor")

    def __init__(self, method: Method, context: Context, loss: Loss, worker: int, batch: int) -> None:
        super().__init__(method, context, loss, worker)
        self.anchor = np.zeros_like(self.x)
        self._batch = batch

    def answer(self, broadcast: Broadcast) -> Message:
        message = super().answer(broadcast)
        self.anchor[:] = self.x
        return message

    def difference(self, round: int) -> Floats:
        return self.loss.difference(self.x, self.anchor, self._batch, self.key(round))


class CoinWorker(DifferenceWorker):
    def __init__(self, method: VarianceReduced, context: Context, loss: Loss, worker: int) -> None:
        super().__init__(method, context, loss, worker, settled(method.batch))

    def follow(self, broadcast: Broadcast) -> None:
        self.context.move(self.x, broadcast.message.values, broadcast.round - 1)
