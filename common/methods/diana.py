"""DIANA (Mishchenko et al. 2019): compress the gradient's difference from a shift h that both ends learn."""

import numpy as np

from byzwire.common.arrays import Floats
from byzwire.common.compressors.rand_k import RandK
from byzwire.common.methods.base import AnyCompressor, Broadcast, Context, ServerHalf, WorkerHalf
from byzwire.common.methods.stochastic import Stochastic, StochasticWorker
from byzwire.common.models.base import Loss
from byzwire.common.streams import Streams
from byzwire.common.wire.message import Message


def _learn(shift: Floats, message: Message, rate: float) -> None:
    """The new shift lies between the old one and the new row, so it is finite too."""
    step = message if message.overwrite else Message(rate * message.values, message.indices)
    step.apply(shift)


class Diana(Stochastic):
    NEEDS_UNBIASED = True
    TABLES = 2

    name: str = "diana"
    uplink: AnyCompressor = RandK()

    def server(self, context: Context, x: Floats, workers: int, secret: Streams) -> ServerHalf:
        return DianaServer(self, context, x, workers)

    def worker(self, context: Context, loss: Loss, worker: int) -> WorkerHalf:
        return DianaWorker(self, context, loss, worker)


class DianaServer(ServerHalf):
    STATE = (*ServerHalf.STATE, "shifts")

    def __init__(self, method: Diana, context: Context, x: Floats, workers: int) -> None:
        super().__init__(method, context, x, workers)
        self.shifts = np.zeros(self.rows.shape, context.dtype)
        self._rate = method.uplink.alpha(context.dim)

    def receive(self, worker: int, message: Message, broadcast: Broadcast) -> None:
        message.check(self.shifts[worker])
        message.apply(self.rows[worker], self.shifts[worker])
        _learn(self.shifts[worker], message, self._rate)


class DianaWorker(StochasticWorker):
    STATE = (*StochasticWorker.STATE, "h")

    def __init__(self, method: Diana, context: Context, loss: Loss, worker: int) -> None:
        super().__init__(method, context, loss, worker)
        self.h = np.zeros_like(self.x)
        self._rate = method.uplink.alpha(context.dim)

    def base(self, broadcast: Broadcast) -> Floats:
        return self.h

    def mirror(self, message: Message, broadcast: Broadcast) -> None:
        super().mirror(message, broadcast)
        _learn(self.h, message, self._rate)

    def reply(self, broadcast: Broadcast) -> Message:
        return self.context.uplink.estimate(
            self.gradient(broadcast.round) - self.h, self.worker, broadcast.round
        )
