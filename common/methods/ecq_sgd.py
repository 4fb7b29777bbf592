"""ECQ-SGD (Wu, Huang, Huang and Zhang 2018). It is stable if alpha^2 omega + (beta - alpha)^2 < 1."""

from dataclasses import dataclass
from typing import Self

from byzwire.common.components import derived, setting
from byzwire.common.compression.message import Message
from byzwire.common.methods.algorithms import WorkerAlgorithm
from byzwire.common.methods.base import AnyCompressor, Stochastic
from byzwire.common.methods.estimators import Minibatch
from byzwire.common.methods.feedback import ErrorFeedback
from byzwire.common.methods.parts import Parts


class EcqSgd(Stochastic):
    name: str = "ecq-sgd"
    uplink: AnyCompressor = setting("qsgd")
    alpha: float = derived("The share of the error that is sent again; beta/(1 + omega).", ge=0)
    beta: float = setting(0.9, "The share of the error that is kept for the next round.", ge=0, le=1)

    def parts(self) -> Parts:
        return Parts(Minibatch(self.batch), FadingError(self.alpha, self.beta))

    def resolve(self, dim: int, rows: int) -> Self:
        method = super().resolve(dim, rows)
        return method.filled(alpha=self.beta / (1 + method.omega(dim)))


@dataclass
class FadingError(ErrorFeedback):
    needs_unbiased = True

    alpha: float
    beta: float

    def send(self, worker: WorkerAlgorithm) -> Message:
        sample, state = worker.estimate(), worker.state
        message = worker.compress(sample + self.alpha * state.error)
        state.error = message.taken_from(self.beta * state.error + sample)
        return message
