"""Robust SGD, with momentum on the workers. With the qsgd compressor it is QSGD."""

from dataclasses import dataclass

from byzwire.common.components import setting
from byzwire.common.methods.algorithms import ServerAlgorithm
from byzwire.common.methods.base import Stochastic
from byzwire.common.methods.estimators import Momentum
from byzwire.common.methods.feedback import NoFeedback
from byzwire.common.methods.parts import Optimiser, Parts
from byzwire.common.numerics import Floats, Purpose, normal


class Sgd(Stochastic):
    name: str = "sgd"
    momentum: float = setting(0.0, "The weight of the past in each worker's running mean.", ge=0, lt=1)
    noise: float = setting(0.0, "The deviation of Gaussian noise on the aggregate.", ge=0)

    def parts(self) -> Parts:
        return Parts(Momentum(self.batch, self.momentum), NoFeedback(), NoisyStep(self.noise))


@dataclass
class NoisyStep(Optimiser):
    """Isotropic noise on the aggregate lets the model leave a saddle (Ge et al. 2015)."""

    noise: float

    def step(self, server: ServerAlgorithm, direction: Floats) -> None:
        if self.noise:
            noise = self.noise * normal(server.secret.key(Purpose.NOISE, 0, server.round), direction.size)
            direction = (direction + noise).astype(direction.dtype)
        super().step(server, direction)
