"""Byz-DASHA-PAGE (Rammal et al. 2024), which sends nothing dense after the first round.

h tracks the local gradient with PAGE; g, which the server mirrors, chases h through compressed steps.
"""

import math
from typing import Self

import numpy as np
from pydantic import Field

from byzwire.common.component import settled
from byzwire.common.methods.base import Broadcast, Context, WorkerHalf
from byzwire.common.methods.variance_reduction import HEADS, CoinWorker, VarianceReduced
from byzwire.common.models.base import Loss
from byzwire.common.wire.message import Message


class DashaPage(VarianceReduced):
    name: str = "byz-dasha-page"
    momentum: float | None = Field(default=None, gt=0, le=1)

    def default_p(self, dim: int, sampled: float) -> float:
        return sampled

    def resolve(self, dim: int, rows: int) -> Self:
        method = super().resolve(dim, rows)
        return method.updated(momentum=self.momentum or 1 / (2 * method.omega(dim) + 1))

    def step_share(self, dim: int, workers: int) -> float:
        p, omega = settled(self.p), self.omega(dim)
        return 1 / (1 + math.sqrt((omega * (2 * omega + 1) + (1 - p) / p) / workers))

    def worker(self, context: Context, loss: Loss, worker: int) -> WorkerHalf:
        return DashaPageWorker(self, context, loss, worker)


class DashaPageWorker(CoinWorker):
    STATE = (*CoinWorker.STATE, "h")

    def __init__(self, method: DashaPage, context: Context, loss: Loss, worker: int) -> None:
        super().__init__(method, context, loss, worker)
        self.h = np.zeros_like(self.x)
        self._momentum = settled(method.momentum)

    def start(self, round: int) -> Message:
        message = super().start(round)
        self.h[:] = message.values
        return message

    def reply(self, broadcast: Broadcast) -> Message:
        heads = broadcast.phase == HEADS
        h = self.gradient(broadcast.round) if heads else self.h + self.difference(broadcast.round)
        change = h - self.h - self._momentum * (self.g - self.h)
        self.h = h
        return self.context.uplink.estimate(change, self.worker, broadcast.round)
