"""Byz-DASHA-PAGE (Rammal et al. 2024), which sends nothing dense after the first round.

h tracks the local gradient with PAGE; g, which the server mirrors, chases h through compressed steps.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from byzwire.common.components import derived
from byzwire.common.compression.message import Message
from byzwire.common.methods.algorithms import WorkerAlgorithm
from byzwire.common.methods.downlinks import SendAggregate
from byzwire.common.methods.estimators import HEADS, GradientChange
from byzwire.common.methods.marina import VarianceReduced
from byzwire.common.methods.parts import Feedback, Parts
from byzwire.common.numerics import Floats
from byzwire.common.numerics.vector_math import pulled_change


class DashaPage(VarianceReduced):
    name: str = "byz-dasha-page"
    momentum: float = derived("How fast a row is drawn to its estimate; 1/(2 omega + 1).", gt=0, le=1)

    def parts(self) -> Parts:
        return Parts(Page(self.batch), Dasha(self.momentum), downlink=SendAggregate(self.p))

    def resolve(self, dim: int, rows: int) -> Self:
        method = super().resolve(dim, rows)
        return method.filled(p=min(1.0, method.batch / rows), momentum=1 / (2 * method.omega(dim) + 1))

    def step_share(self, dim: int, workers: int) -> float:
        p, omega = self.p, self.omega(dim)
        return 1 / (1 + math.sqrt((omega * (2 * omega + 1) + (1 - p) / p) / workers))


class Page(GradientChange):
    """h is the full gradient on heads, and on tails moves by the change of a minibatch's."""

    def restarts(self, phase: int) -> bool:
        return False

    def start(self, worker: WorkerAlgorithm) -> Floats:
        worker.state.h = h = super().start(worker)
        return h

    def estimate(self, worker: WorkerAlgorithm) -> Floats:
        if worker.phase == HEADS:
            return self.start(worker)
        h = super().estimate(worker)
        h += worker.state.h
        worker.state.h = h
        return h


@dataclass
class Dasha(Feedback):
    """It sends the change of the estimate h, less `momentum` times how far the row was from it."""

    needs_unbiased = True

    momentum: float

    def start(self, worker: WorkerAlgorithm, row: Floats) -> None:
        worker.state.h = row

    def send(self, worker: WorkerAlgorithm) -> Message:
        state, before, change = worker.state, worker.state.h, np.empty_like(worker.state.g)
        state.h = worker.estimate()
        pulled_change(state.h, before, state.g, self.momentum, change)
        return worker.compress(change)
