"""SPIDER and SPIDER-SFO+ (Fang, Li, Lin, Zhang 2018): normalised steps along a running gradient estimate.

A row is refreshed every `period` rounds, and in between follows minibatch differences. Where SPIDER would
stop, SFO+ spends rounds on probing for negative curvature: the workers are sent y instead of x.
"""

import math
from typing import Self

import numpy as np
from pydantic import Field

from byzwire.common.arrays import Floats
from byzwire.common.component import settled
from byzwire.common.compressors.identity import Identity
from byzwire.common.methods.base import AnyCompressor, Broadcast, Context, Method, ServerHalf, WorkerHalf
from byzwire.common.methods.variance_reduction import HEADS, TAILS, DifferenceWorker
from byzwire.common.models.base import Loss
from byzwire.common.streams import Purpose, Streams, normal
from byzwire.common.vector_math import squared_norm
from byzwire.common.wire.message import Message

PROBE = 2
_STEPS, _PROBES, _OVER = range(3)  # The places in the server's clock.
_GROWTH = 4.0  # Of |y - x|, which shows negative curvature.


def _norm(vector: Floats) -> float:
    return math.sqrt(squared_norm(vector))


class Spider(Method):
    NEEDS_UNBIASED = True
    FOLLOWS_CURVATURE = False

    name: str = "spider"
    uplink: AnyCompressor = Identity()
    epsilon: float = Field(default=0.01, ge=1e-30, le=1e30)
    period: int | None = Field(default=None, ge=1)
    batch: int | None = Field(default=None, ge=1)
    sigma: float | None = Field(
        default=None, gt=0, le=1e30
    )  # The online form: the deviation of a row's gradient.
    large_batch: int | None = Field(default=None, ge=1)
    escape: bool = False
    probes: int = Field(default=200, ge=1)

    @property
    def needs_rows(self) -> bool:
        return self.sigma is None and (self.batch is None or self.period is None)

    def resolve(self, dim: int, rows: int) -> Self:
        method = super().resolve(dim, rows)
        if self.sigma is None:
            root = math.ceil(math.sqrt(rows))
            return method.updated(period=self.period or root, batch=self.batch or root)
        large = self.large_batch or min(10**9, math.ceil(2 * (self.sigma / self.epsilon) ** 2))
        return method.updated(period=self.period or large, batch=self.batch or 1, large_batch=large)

    @property
    def reach(self) -> float:
        """The theory's step, times L."""
        return self.epsilon if self.sigma is None else self.epsilon**2 / (2 * self.sigma)

    def step_share(self, dim: int, workers: int) -> float:
        return self.reach / math.sqrt(1 + self.omega(dim) * settled(self.period) / workers)

    def wants_dense(self, broadcast: Broadcast) -> bool:
        return broadcast.snapshot or broadcast.phase != TAILS

    def server(self, context: Context, x: Floats, workers: int, secret: Streams) -> ServerHalf:
        return SpiderServer(self, context, x, workers, secret)

    def worker(self, context: Context, loss: Loss, worker: int) -> WorkerHalf:
        return SpiderWorker(self, context, loss, worker)


class SpiderServer(ServerHalf):
    STATE = (*ServerHalf.STATE, "y", "slope", "clock")

    method: Spider

    def __init__(self, method: Spider, context: Context, x: Floats, workers: int, secret: Streams) -> None:
        super().__init__(method, context, x, workers)
        self.y, self.slope = np.zeros_like(x), np.zeros_like(x)  # The probe, and the gradient at x.
        self.clock = np.zeros(3, np.int64)
        self._secret = secret

    def point(self) -> Floats:
        return self.y if self.clock[_PROBES] else self.x

    def broadcast(self, round: int) -> Broadcast:
        refresh = self.clock[_STEPS] % settled(self.method.period) == 0
        phase = PROBE if self.clock[_PROBES] else HEADS if refresh else TAILS
        return Broadcast(round, Message(self.point().copy(), overwrite=True), phase)

    def step(self, aggregate: Floats, round: int) -> None:
        if self.clock[_PROBES]:
            self._probe(aggregate, round)
        elif (length := _norm(aggregate)) > 2 * self.method.epsilon:
            super().step(aggregate / length, round)
            self.clock[_STEPS] += 1
        elif self.method.escape:
            self.y[:], self.clock[_PROBES] = self.x, 1
        else:
            self.clock[_OVER] = 1

    def _probe(self, gradient: Floats, round: int) -> None:
        """The first probe is at x itself. y then starts a step away, and descends on the curvature alone."""
        radius, key = self.context.step, self._secret.key(Purpose.NOISE, 0, round)
        if self.clock[_PROBES] == 1:
            noise = normal(key, self.x.size)
            self.slope[:], self.y[:] = gradient, self.x + radius / _norm(noise) * noise
        else:
            self.y -= radius / self.method.reach * (gradient - self.slope)
        self.clock[_PROBES] += 1
        offset = self.y - self.x
        if (length := _norm(offset)) >= _GROWTH * radius:
            self.x += (1 if key % 2 else -1) * max(length, math.sqrt(self.method.epsilon)) / length * offset
            self.clock[:] = 0
        elif self.clock[_PROBES] > self.method.probes:
            self.clock[_OVER] = 1

    @property
    def finished(self) -> str | None:
        found = (
            "the gradient estimate is within 2 epsilon" + ", with no negative curvature" * self.method.escape
        )
        return found if self.clock[_OVER] else None


class SpiderWorker(DifferenceWorker):
    method: Spider

    def __init__(self, method: Spider, context: Context, loss: Loss, worker: int) -> None:
        super().__init__(method, context, loss, worker, settled(method.batch))

    def gradient(self, round: int) -> Floats:
        return self.loss.minibatch(self.x, self.method.large_batch, self.key(round))

    def reply(self, broadcast: Broadcast) -> Message:
        if broadcast.phase == TAILS:
            return self.context.uplink.estimate(
                self.difference(broadcast.round), self.worker, broadcast.round
            )
        return self.start(0 if broadcast.phase == PROBE else broadcast.round)  # Probes share one sample.
