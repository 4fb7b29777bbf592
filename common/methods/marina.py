"""Byz-VR-MARINA (Gorbunov et al. 2023) and Byz-VR-MARINA 2.0 (Rammal et al. 2024).

On heads a worker sends its full gradient, dense. On tails it sends a compressed difference, which 2.0 adds
to that worker's own row, and the original to the last aggregate.
"""

import math

from byzwire.common.arrays import Floats
from byzwire.common.component import settled
from byzwire.common.methods.base import Broadcast, Context, WorkerHalf
from byzwire.common.methods.variance_reduction import HEADS, CoinWorker, VarianceReduced
from byzwire.common.models.base import Loss
from byzwire.common.wire.message import Message


class Marina2(VarianceReduced):
    name: str = "byz-vr-marina-2"

    def default_p(self, dim: int, sampled: float) -> float:
        return min(self.uplink.alpha(dim), sampled)

    def step_share(self, dim: int, workers: int) -> float:
        p = settled(self.p)
        return 1 / (1 + math.sqrt((1 - p) / p * (1 + self.omega(dim)) / workers))

    def wants_dense(self, broadcast: Broadcast) -> bool:
        return broadcast.snapshot or broadcast.phase == HEADS

    def worker(self, context: Context, loss: Loss, worker: int) -> WorkerHalf:
        return Marina2Worker(self, context, loss, worker)


class Marina2Worker(CoinWorker):
    def reply(self, broadcast: Broadcast) -> Message:
        if broadcast.phase == HEADS:
            return self.start(broadcast.round)
        return self.context.uplink.estimate(self.difference(broadcast.round), self.worker, broadcast.round)


class Marina(Marina2):
    name: str = "byz-vr-marina"

    def step_share(self, dim: int, workers: int) -> float:
        return super().step_share(dim, workers) / 2  # The rule's bias builds up between heads.

    def base(self, row: Floats, broadcast: Broadcast) -> Floats:
        return broadcast.message.values

    def worker(self, context: Context, loss: Loss, worker: int) -> WorkerHalf:
        return MarinaWorker(self, context, loss, worker)


class MarinaWorker(Marina2Worker):
    def follow(self, broadcast: Broadcast) -> None:
        # The aggregate stands for the gradient one step back, whether or not this worker answered there.
        self.anchor[:] = self.x
        super().follow(broadcast)
