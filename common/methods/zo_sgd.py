"""Zeroth-order SGD. All derive the same P directions, so only the P slopes along them travel, each way."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from byzwire.common.components import setting
from byzwire.common.methods.algorithms import WorkerAlgorithm
from byzwire.common.methods.base import Stochastic
from byzwire.common.methods.context import Context
from byzwire.common.methods.downlinks import SendAggregate
from byzwire.common.methods.feedback import NoFeedback
from byzwire.common.methods.parts import Estimator, Optimiser, Parts
from byzwire.common.numerics import DType, Floats, Purpose, Streams, zeroth_order
from byzwire.common.numerics.draws import signs

_BLOCK_VALUES = 1 << 18


class ZoSgd(Stochastic):
    name: str = "zo-sgd"
    directions: int = setting(16, "The random directions of a round.", ge=1, le=65536)
    mu: float = setting(0.001, "How far from x the loss is probed.", gt=0)

    def parts(self) -> Parts:
        return Parts(Slopes(self.batch, self.mu), NoFeedback(), AlongDirections(), SendAggregate())

    def width(self, dim: int) -> int:
        return self.directions

    def step_share(self, dim: int, workers: int) -> float:
        return super().step_share(dim, workers) * self.directions / (self.directions + dim + 1)


@lru_cache(maxsize=2)  # The ids of one process ask for the same.
def _block(streams: Streams, round: int, places: range, dim: int, dtype: DType) -> Floats:
    return np.array([signs(streams.key(Purpose.DIRECTIONS, place, round), dim, dtype) for place in places])


def _directions(context: Context, x: Floats, round: int) -> Iterator[tuple[slice, Floats]]:
    """A few at a time. Their entries are +-1, which unlike normal draws are exact on every machine."""
    size = max(1, _BLOCK_VALUES // x.size)
    for first in range(0, context.width, size):
        places = range(first, min(first + size, context.width))
        yield slice(first, places.stop), _block(context.streams, round, places, x.size, x.dtype)


@dataclass
class Slopes(Estimator):
    needs_gradients = False

    batch: int
    mu: float

    def estimate(self, worker: WorkerAlgorithm) -> Floats:
        x, slopes = worker.state.x, np.empty(worker.context.width, worker.state.x.dtype)
        for places, directions in _directions(worker.context, x, worker.round):
            points = zeroth_order.probes(x, directions, self.mu, central=True)
            slopes[places] = zeroth_order.slopes(worker.loss.values(points, self.batch, worker.key), self.mu)
        return slopes


class AlongDirections(Optimiser):
    def move(self, context: Context, x: Floats, direction: Floats, round: int) -> None:
        gradient = np.zeros_like(x)
        for places, directions in _directions(context, x, round):
            gradient += zeroth_order.weighted_sum(direction[places] / context.width, directions)
        super().move(context, x, gradient, round)
