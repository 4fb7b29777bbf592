"""What the methods on minibatch gradients share."""

import logging
from functools import lru_cache

import numpy as np
from pydantic import Field

from byzwire.common.arrays import DType, Floats
from byzwire.common.compressors.base import Sparsifier
from byzwire.common.compressors.identity import Identity
from byzwire.common.methods.base import AnyCompressor, Broadcast, Context, Method, ServerHalf, WorkerHalf
from byzwire.common.models.base import Loss
from byzwire.common.streams import Streams
from byzwire.common.wire.message import Message

_ROUNDS_TO_STALL = 10

log = logging.getLogger(__name__)


class Stochastic(Method):
    uplink: AnyCompressor = Identity()
    batch: int = Field(default=32, ge=1)

    def step_share(self, dim: int, workers: int) -> float:
        return 1 / (1 + 4 * self.omega(dim) / workers)


class StochasticWorker(WorkerHalf):
    def __init__(self, method: Stochastic, context: Context, loss: Loss, worker: int) -> None:
        super().__init__(method, context, loss, worker)
        self._batch = method.batch

    def gradient(self, round: int) -> Floats:
        return self.loss.minibatch(self.x, self._batch, self.key(round))


class MomentumWorker(StochasticWorker):
    """Its gradient is v, a running mean of the minibatch gradients."""

    STATE = (*StochasticWorker.STATE, "v")

    def __init__(
        self, method: Stochastic, context: Context, loss: Loss, worker: int, momentum: float
    ) -> None:
        super().__init__(method, context, loss, worker)
        self.v = np.zeros_like(self.x)
        self._momentum = momentum

    def start(self, round: int) -> Message:
        self.v = super().gradient(round)
        return Message(self.v, overwrite=True)

    def gradient(self, round: int) -> Floats:
        sample = super().gradient(round)
        if self._momentum:
            sample *= 1 - self._momentum
            self.v *= self._momentum
            sample += self.v
        self.v[:] = sample
        return sample


@lru_cache(maxsize=4)
def _zeros(size: int, dtype: DType) -> Floats:
    return np.zeros(size, dtype)


class Memoryless(Stochastic):
    """A method whose rows are just the round's messages."""

    KEEPS_ROWS = False

    @property
    def has_sparse_rows(self) -> bool:
        return isinstance(self.uplink, Sparsifier)

    def base(self, row: Floats, broadcast: Broadcast) -> Floats:
        return _zeros(row.size, row.dtype)

    def server(self, context: Context, x: Floats, workers: int, secret: Streams) -> ServerHalf:
        return MemorylessServer(self, context, x, workers)


class MemorylessServer(ServerHalf):
    """A robust rule can outvote every coordinate of sparse rows, so it watches for that."""

    def __init__(self, method: Method, context: Context, x: Floats, workers: int) -> None:
        super().__init__(method, context, x, workers)
        self._sent = method.uplink.k if isinstance(method.uplink, Sparsifier) else 1
        self._idle_rounds = 0

    def step(self, aggregate: Floats, round: int) -> None:
        idle = 10 * np.count_nonzero(aggregate) < self._sent and bool(self.rows.any())
        self._idle_rounds = self._idle_rounds + 1 if idle else 0
        if self._idle_rounds == _ROUNDS_TO_STALL and not self.remark:
            self.remark = (
                f"training stalled by round {round}: the rule turns these sparse messages into almost only "
                "zeros; use byz-ef21-sgdm, whose rows are dense, or a compressor such as qsgd or sign"
            )
            log.warning("%s", self.remark)
        self.move(aggregate, round)

    def move(self, aggregate: Floats, round: int) -> None:
        super().step(aggregate, round)
