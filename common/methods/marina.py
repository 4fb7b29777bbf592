"""Byz-VR-MARINA (Gorbunov et al. 2023) and Byz-VR-MARINA 2.0 (Rammal et al. 2024).

On heads a worker sends its full gradient, dense. On tails it sends a compressed difference, which 2.0 adds
to that worker's own row, and the original to the last aggregate.
"""

import math
from typing import Self

from byzwire.common.components import State, derived, setting
from byzwire.common.methods.algorithms import WorkerAlgorithm
from byzwire.common.methods.base import AnyCompressor, Method
from byzwire.common.methods.downlinks import SendAggregate
from byzwire.common.methods.estimators import GradientChange
from byzwire.common.methods.feedback import Accumulate
from byzwire.common.methods.parts import Parts
from byzwire.common.numerics import Floats
from byzwire.common.wire.broadcasts import Broadcast


class VarianceReduced(Method):
    uplink: AnyCompressor = setting("rand-k")
    batch: int = derived("The rows in a minibatch; a hundredth of the smallest shard's.", ge=1)
    p: float = derived("The chance of heads; `batch`/rows, and in MARINA at most alpha.", gt=0, le=1)

    @property
    def needs_rows(self) -> bool:
        return not {"batch", "p"} <= self.model_fields_set

    def resolve(self, dim: int, rows: int) -> Self:
        return super().resolve(dim, rows).filled(batch=max(1, rows // 100))


class Marina2(VarianceReduced):
    name: str = "byz-vr-marina-2"

    def parts(self) -> Parts:
        return Parts(GradientChange(self.batch), Accumulate(), downlink=SendAggregate(self.p))

    def resolve(self, dim: int, rows: int) -> Self:
        method = super().resolve(dim, rows)
        return method.filled(p=min(method.uplink.alpha(dim), method.batch / rows))

    def step_share(self, dim: int, workers: int) -> float:
        return 1 / (1 + math.sqrt((1 - self.p) / self.p * (1 + self.omega(dim)) / workers))


class Marina(Marina2):
    name: str = "byz-vr-marina"

    def parts(self) -> Parts:
        return Parts(LastStepChange(self.batch), AddToAggregate(), downlink=SendAggregate(self.p))

    def step_share(self, dim: int, workers: int) -> float:
        return super().step_share(dim, workers) / 2  # The rule's bias builds up between heads.


class LastStepChange(GradientChange):
    def before_move(self, worker: WorkerAlgorithm) -> None:
        # The aggregate stands for the gradient one step back, whether or not this worker answered there.
        worker.state.anchor = worker.state.x.copy()


class AddToAggregate(Accumulate):
    def base(self, mirror: State, broadcast: Broadcast) -> Floats:
        return broadcast.message.values
