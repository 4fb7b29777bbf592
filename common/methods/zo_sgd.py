"""Zeroth-order SGD. All derive the same P directions, so only the P slopes along them travel, each way."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from pydantic import Field

from byzwire.common import zeroth_order
from byzwire.common.arrays import DType, Floats
from byzwire.common.methods.base import Broadcast, Context, ServerHalf, WorkerHalf
from byzwire.common.methods.stochastic import Memoryless, MemorylessServer
from byzwire.common.models.base import Loss
from byzwire.common.streams import Purpose, Streams, signs
from byzwire.common.wire.message import Message

_BLOCK_VALUES = 1 << 18


class ZoSgd(Memoryless):
    NEEDS_GRADIENTS = False

    name: str = "zo-sgd"
    directions: int = Field(default=16, ge=1, le=65536)
    mu: float = Field(default=0.001, gt=0)

    def width(self, dim: int) -> int:
        return self.directions

    def step_share(self, dim: int, workers: int) -> float:
        return super().step_share(dim, workers) * self.directions / (self.directions + dim + 1)

    def server(self, context: Context, x: Floats, workers: int, secret: Streams) -> ServerHalf:
        return ZoServer(self, context, x, workers)

    def worker(self, context: Context, loss: Loss, worker: int) -> WorkerHalf:
        return ZoWorker(self, context, loss, worker)


@lru_cache(maxsize=2)  # The ids of one process ask for the same.
def _block(streams: Streams, round: int, places: range, dim: int, dtype: DType) -> Floats:
    return np.array([signs(streams.key(Purpose.DIRECTIONS, place, round), dim, dtype) for place in places])


def _directions(context: Context, round: int) -> Iterator[tuple[slice, Floats]]:
    """A few at a time. Their entries are +-1, which unlike normal draws are exact on every machine."""
    size = max(1, _BLOCK_VALUES // context.dim)
    for first in range(0, context.width, size):
        places = range(first, min(first + size, context.width))
        yield slice(first, places.stop), _block(context.streams, round, places, context.dim, context.dtype)


def _step(context: Context, x: Floats, slopes: Floats, round: int) -> None:
    gradient = np.zeros_like(x)
    for places, directions in _directions(context, round):
        gradient += zeroth_order.weighted_sum(slopes[places] / context.width, directions)
    context.move(x, gradient, round)


class ZoServer(MemorylessServer):
    STATE = (*MemorylessServer.STATE, "slopes")

    def __init__(self, method: ZoSgd, context: Context, x: Floats, workers: int) -> None:
        super().__init__(method, context, x, workers)
        self.slopes: Floats = np.zeros(context.width, context.dtype)

    def broadcast(self, round: int) -> Broadcast:
        return Broadcast(round, Message(self.slopes))

    def move(self, aggregate: Floats, round: int) -> None:
        self.slopes = aggregate
        _step(self.context, self.x, aggregate, round)


class ZoWorker(WorkerHalf):
    method: ZoSgd

    def gradient(self, round: int) -> Floats:
        mu, slopes = self.method.mu, np.empty_like(self.g)
        for places, directions in _directions(self.context, round):
            points = zeroth_order.probes(self.x, directions, mu, central=True)
            slopes[places] = zeroth_order.slopes(
                self.loss.values(points, self.method.batch, self.key(round)), mu
            )
        return slopes

    def follow(self, broadcast: Broadcast) -> None:
        _step(self.context, self.x, broadcast.message.values, broadcast.round - 1)

    def reply(self, broadcast: Broadcast) -> Message:
        return self.context.uplink.compress(self.gradient(broadcast.round), self.worker, broadcast.round)
