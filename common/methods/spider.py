"""SPIDER and SPIDER-SFO+ (Fang, Li, Lin, Zhang 2018): normalised steps along a running gradient estimate.

A row is refreshed every `period` rounds, and in between follows minibatch differences. Where SPIDER would
stop, SFO+ spends rounds on probing for negative curvature: the workers are sent y instead of x.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from byzwire.common.components import derived, setting
from byzwire.common.compression.message import Message
from byzwire.common.methods.algorithms import ServerAlgorithm, WorkerAlgorithm
from byzwire.common.methods.base import AnyCompressor, Method
from byzwire.common.methods.estimators import HEADS, TAILS, GradientChange
from byzwire.common.methods.feedback import Accumulate
from byzwire.common.methods.parts import Downlink, Optimiser, Parts
from byzwire.common.numerics import Floats, Purpose, normal, squared_norm
from byzwire.common.wire.broadcasts import Broadcast

PROBE = 2
_STEPS, _PROBES, _OVER = range(3)  # The places in the server's clock.
_GROWTH = 4.0  # Of |y - x|, which shows negative curvature.


def _norm(vector: Floats) -> float:
    return math.sqrt(squared_norm(vector))


class Spider(Method):
    name: str = "spider"
    uplink: AnyCompressor = setting("identity")
    epsilon: float = setting(0.01, "It stops when the aggregate is within twice this.", ge=1e-30, le=1e30)
    period: int = derived("Rounds between refreshes; the root of the rows, or online `large_batch`.", ge=1)
    batch: int = derived("The rows of a difference; the root of the rows, or online 1.", ge=1)
    sigma: float | None = setting(None, "One row's deviation, which selects the online form.", gt=0, le=1e30)
    large_batch: int | None = setting(None, "The rows of a refresh; all, unless `sigma` is set.", ge=1)
    escape: bool = setting(False, "SPIDER-SFO+: look for negative curvature before stopping.")
    probes: int = setting(200, "The most rounds, all dense, that one such look takes.", ge=1)

    def parts(self) -> Parts:
        estimator = SpiderChange(self.batch, self.large_batch)
        return Parts(estimator, Accumulate(), NormalisedStep(self), SendProbe(self.period))

    @property
    def needs_rows(self) -> bool:
        return self.sigma is None and not {"batch", "period"} <= self.model_fields_set

    def resolve(self, dim: int, rows: int) -> Self:
        method, root = super().resolve(dim, rows), math.ceil(math.sqrt(rows))
        if self.sigma is None:
            return method.filled(period=root, batch=root)
        large = self.large_batch or min(10**9, math.ceil(2 * (self.sigma / self.epsilon) ** 2))
        return method.filled(period=large, batch=1, large_batch=large)

    @property
    def reach(self) -> float:
        """The theory's step, times L."""
        return self.epsilon if self.sigma is None else self.epsilon**2 / (2 * self.sigma)

    def step_share(self, dim: int, workers: int) -> float:
        return self.reach / math.sqrt(1 + self.omega(dim) * self.period / workers)

    def step_gain(self, flattening: Callable[[], float]) -> float:
        return 1.0


@dataclass
class SpiderChange(GradientChange):
    large_batch: int | None

    def refresh(self, worker: WorkerAlgorithm) -> Floats:
        round = 0 if worker.phase == PROBE else worker.round  # Probes share one sample.
        key = worker.context.streams.key(Purpose.MINIBATCH, worker.id, round)
        return worker.loss.minibatch(worker.state.x, self.large_batch, key)


@dataclass
class SendProbe(Downlink):
    period: int

    def start(self, server: ServerAlgorithm) -> None:
        server.state.clock = np.zeros(3, np.int64)

    def point(self, server: ServerAlgorithm) -> Any:
        return server.state.y if server.state.clock[_PROBES] else server.state.x

    def broadcast(self, server: ServerAlgorithm) -> Broadcast:
        clock = server.state.clock
        phase = PROBE if clock[_PROBES] else TAILS if clock[_STEPS] % self.period else HEADS
        return Broadcast(server.round, Message(self.point(server).copy(), overwrite=True), phase)


@dataclass
class NormalisedStep(Optimiser):
    method: Spider

    def step(self, server: ServerAlgorithm, direction: Floats) -> None:
        state = server.state
        if state.clock[_PROBES]:
            self._probe(server, direction)
        elif (length := _norm(direction)) > 2 * self.method.epsilon:
            super().step(server, direction / length)
            state.clock[_STEPS] += 1
        elif self.method.escape:
            state.y, state.clock[_PROBES] = state.x.copy(), 1
        else:
            state.clock[_OVER] = 1

    def _probe(self, server: ServerAlgorithm, gradient: Floats) -> None:
        """The first probe is at x itself. y then starts a step away, and descends on the curvature alone."""
        state, radius = server.state, server.context.step
        key = server.secret.key(Purpose.NOISE, 0, server.round)
        if state.clock[_PROBES] == 1:
            noise = normal(key, state.x.size)
            state.slope, state.y[:] = gradient, state.x + radius / _norm(noise) * noise
        else:
            state.y -= radius / self.method.reach * (gradient - state.slope)
        state.clock[_PROBES] += 1
        offset = state.y - state.x
        if (length := _norm(offset)) >= _GROWTH * radius:
            state.x += (1 if key % 2 else -1) * max(length, math.sqrt(self.method.epsilon)) / length * offset
            state.clock[:] = 0
        elif state.clock[_PROBES] > self.method.probes:
            state.clock[_OVER] = 1

    def finished(self, server: ServerAlgorithm) -> str | None:
        if not server.state.clock[_OVER]:
            return None
        curvature = ", with no negative curvature" if self.method.escape else ""
        return f"the gradient estimate is within 2 epsilon{curvature}"
