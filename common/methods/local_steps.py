"""The steps that a worker takes by itself between two exchanges, and the optimisers that take them."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from byzwire.common.components import Component, Registry, State, derived, setting
from byzwire.common.errors import RunError
from byzwire.common.methods.algorithms import WorkerAlgorithm
from byzwire.common.methods.parts import Estimator
from byzwire.common.numerics import Floats, Purpose, Streams, long_kernel, squared_norm


class InnerOptimiser(Component):
    """Its state stays at the worker, from round to round."""

    name: str
    lr: float = derived("The learning rate; by the kind of model.", gt=0)
    weight_decay: float = setting(0.0, "Each step also multiplies the model by 1 - lr * this.", ge=0)
    clip: float = setting(1.0, "The longest that a gradient may be; 0 for no limit.", ge=0)

    def shortening(self, gradient: Floats) -> float:
        length = math.sqrt(squared_norm(gradient)) if self.clip else 0.0
        return self.clip / length if length > self.clip else 1.0

    @abstractmethod
    def move(self, state: State, x: Floats, gradient: Floats, lr: float) -> None: ...


@long_kernel
def _adamw(x: Floats, gradient: Floats, mean: Floats, square: Floats, factors: Floats) -> None:
    clip, kept, beta1, beta2, share1, share2, length, gain, eps, tiny = factors
    zero = x.dtype.type(0)
    for j in range(x.size):
        g = clip * gradient[j]
        m, v = beta1 * mean[j] + share1 * g, beta2 * square[j] + share2 * g * g
        # Where gradients stay zero, as in an embedding, these would sink into slow subnormal numbers.
        m, v = zero if abs(m) < tiny else m, zero if v < tiny else v
        mean[j], square[j] = m, v
        x[j] = kept * x[j] - length * m / (gain * np.sqrt(v) + eps)


class AdamW(InnerOptimiser):
    """Loshchilov and Hutter (2019)."""

    name: str = "adamw"
    beta1: float = setting(0.9, "The weight of the past in the mean gradient.", ge=0, lt=1)
    beta2: float = setting(0.999, "The same for its mean square.", ge=0, lt=1)
    eps: float = setting(1e-8, "Added to the root of the mean square.", ge=1e-14)

    def move(self, state: State, x: Floats, gradient: Floats, lr: float) -> None:
        if state.get("steps") is None:
            state.steps, state.mean, state.square = 0, np.zeros_like(x), np.zeros_like(x)
        state.steps += 1
        betas = self.beta1, self.beta2
        bias1, bias2 = (1 - beta**state.steps for beta in betas)
        factors = [self.shortening(gradient), 1 - lr * self.weight_decay, *betas, 1 - betas[0], 1 - betas[1]]
        factors += [lr / bias1, bias2**-0.5, self.eps, 1e4 * float(np.finfo(x.dtype).tiny)]
        _adamw(x, gradient, state.mean, state.square, np.array(factors, x.dtype))


class InnerSgd(InnerOptimiser):
    name: str = "sgd"
    momentum: float = setting(0.0, "The share of the last move that is added to the gradient.", ge=0, lt=1)

    def move(self, state: State, x: Floats, gradient: Floats, lr: float) -> None:
        gradient *= self.shortening(gradient)
        if self.momentum:
            gradient += self.momentum * state.get("mean", 0.0)
            state.mean = gradient
        if self.weight_decay:
            x *= 1 - lr * self.weight_decay
        x -= lr * gradient


OPTIMIZERS: Registry[InnerOptimiser] = Registry("optimizer", AdamW, InnerSgd, default="adamw")


@dataclass
class LocalSteps(Estimator):
    """Its estimate is `error` itself: a share of what earlier messages lost, plus this round's change."""

    count: int
    batch: int
    optimiser: InnerOptimiser
    memory: float

    def estimate(self, worker: WorkerAlgorithm) -> Floats:
        if worker.state.get("error") is None:
            worker.state.error = np.zeros(worker.context.width, worker.state.x.dtype)
        error: Floats = worker.state.error
        if worker.own_loop:
            worker.own_loop.add_change(worker.state.x, error, self.memory)
            return error
        change = self._train(worker)
        np.subtract(worker.state.x, change, out=change)
        if not math.isfinite(squared_norm(change)):
            raise RunError(
                f"the local steps of round {worker.round} gave NaN or Inf, which was not sent; "
                "lower method.optimizer.lr"
            )
        error *= self.memory
        error += change
        return error

    def _train(self, worker: WorkerAlgorithm) -> Floats:
        if worker.loss.trains_in_place:
            from byzwire.common.methods.torch_steps import take_steps

            return take_steps(worker, self.optimiser, self.batch, self._steps(worker))
        x: Floats = worker.state.x.copy()
        with np.errstate(over="ignore", invalid="ignore"):
            for key, lr in self._steps(worker):
                self.optimiser.move(worker.state, x, worker.loss.minibatch(x, self.batch, key), lr)
        return x

    def _steps(self, worker: WorkerAlgorithm) -> Iterator[tuple[int, float]]:
        """The key of each step's minibatch, and its learning rate."""
        streams = Streams(worker.key.to_bytes(8, "little", signed=True))
        for step in range(self.count):
            worker.steps_taken = step
            lr = self.optimiser.lr * worker.context.schedule(worker.round + step / self.count)
            yield streams.key(Purpose.MINIBATCH, 0, step), lr
        worker.steps_taken = 0
