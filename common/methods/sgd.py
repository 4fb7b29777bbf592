"""Robust SGD, with momentum on the workers. With the qsgd compressor it is QSGD."""

from pydantic import Field

from byzwire.common.arrays import Floats
from byzwire.common.methods.base import Broadcast, Context, ServerHalf, WorkerHalf
from byzwire.common.methods.stochastic import Memoryless, MemorylessServer, MomentumWorker
from byzwire.common.models.base import Loss
from byzwire.common.streams import Purpose, Streams, normal
from byzwire.common.wire.message import Message


class Sgd(Memoryless):
    name: str = "sgd"
    momentum: float = Field(default=0.0, ge=0, lt=1)
    noise: float = Field(default=0.0, ge=0)

    def server(self, context: Context, x: Floats, workers: int, secret: Streams) -> ServerHalf:
        return SgdServer(self, context, x, workers, secret)

    def worker(self, context: Context, loss: Loss, worker: int) -> WorkerHalf:
        return SgdWorker(self, context, loss, worker, self.momentum)


class SgdServer(MemorylessServer):
    """Isotropic noise on the aggregate lets the model leave a saddle (Ge et al. 2015)."""

    def __init__(self, method: Sgd, context: Context, x: Floats, workers: int, secret: Streams) -> None:
        super().__init__(method, context, x, workers)
        self._noise = method.noise
        self._secret = secret

    def move(self, aggregate: Floats, round: int) -> None:
        if self._noise:
            aggregate += self._noise * normal(self._secret.key(Purpose.NOISE, 0, round), aggregate.size)
        super().move(aggregate, round)


class SgdWorker(MomentumWorker):
    def reply(self, broadcast: Broadcast) -> Message:
        return self.context.uplink.compress(self.gradient(broadcast.round), self.worker, broadcast.round)
