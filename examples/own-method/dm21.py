"""Byz-DM21: each row chases a running mean of a running mean of its worker's minibatch gradients."""

from dataclasses import dataclass

import byzwire


@dataclass
class DoubleMomentum(byzwire.Estimator):
    h: float
    batch: int

    def start(self, worker):
        worker.state.v = worker.state.u = worker.gradient(self.batch)
        return worker.state.u

    def estimate(self, worker):
        state, h = worker.state, self.h
        state.v = (1 - h) * state.v + h * worker.gradient(self.batch)
        state.u = (1 - h) * state.u + h * state.v
        return state.u


class Dm21(byzwire.Method):
    h: float = 0.3
    batch: int = 32

    def parts(self):
        # The plain Feedback is EF21's: it sends c = C(u - g), and both ends add c to g.
        return byzwire.Parts(DoubleMomentum(self.h, self.batch), byzwire.Feedback())
