"""The estimators that several methods share."""

from dataclasses import dataclass

from byzwire.common.methods.algorithms import WorkerAlgorithm
from byzwire.common.methods.parts import Estimator
from byzwire.common.numerics import Floats
from byzwire.common.numerics.vector_math import blend

TAILS, HEADS = 0, 1  # The phases of a round: on heads, the workers refresh their estimates.


@dataclass
class Minibatch(Estimator):
    """s, the gradient on `batch` rows."""

    batch: int = 32

    def estimate(self, worker: WorkerAlgorithm) -> Floats:
        return worker.gradient(self.batch)


@dataclass
class Momentum(Minibatch):
    """v = momentum v + (1 - momentum) s."""

    momentum: float = 0.9

    def start(self, worker: WorkerAlgorithm) -> Floats:
        worker.state.v = v = worker.gradient(self.batch)
        return v

    def estimate(self, worker: WorkerAlgorithm) -> Floats:
        v = worker.gradient(self.batch)
        if self.momentum:
            blend(v, self.momentum, worker.state.v)
        worker.state.v = v
        return v


@dataclass
class GradientChange(Estimator):
    """On tails, the change of a minibatch's gradient since `anchor`, the last point that it answered."""

    batch: int

    def restarts(self, phase: int) -> bool:
        return phase != TAILS

    def start(self, worker: WorkerAlgorithm) -> Floats:
        worker.state.anchor = worker.state.x.copy()
        return self.refresh(worker)

    def refresh(self, worker: WorkerAlgorithm) -> Floats:
        return worker.gradient()

    def estimate(self, worker: WorkerAlgorithm) -> Floats:
        change = worker.loss.difference(worker.state.x, worker.state.anchor, self.batch, worker.key)
        worker.state.anchor[:] = worker.state.x
        return change
