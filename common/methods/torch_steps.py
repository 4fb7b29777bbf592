"""A round's local steps for a torch module, in place on its device, by torch's own optimisers.

Between rounds the optimiser's state is in the worker's, as for any model, so that checkpoints hold it.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from byzwire.common.methods.algorithms import WorkerAlgorithm
from byzwire.common.methods.local_steps import AdamW, InnerOptimiser, InnerSgd
from byzwire.common.models.pytorch.task import Group, TorchLoss
from byzwire.common.numerics import Floats

_STEPS_PER_FLUSH = 100
_NEGLIGIBLE = 1e-30


def take_steps(
    worker: WorkerAlgorithm, optimiser: InnerOptimiser, batch: int, steps: Iterable[tuple[int, float]]
) -> Floats:
    """Each step has the key of its minibatch, and its learning rate. Returns the point that they reach."""
    loss, state = worker.loss, worker.state
    assert isinstance(loss, TorchLoss)
    model, losses = loss.task.model, []
    model.set(state.x)
    model.use()
    names = ["mean", "square"] if isinstance(optimiser, AdamW) else ["mean"]
    if state.get("steps") is None:
        state.steps = 0
        for name in names:
            setattr(state, name, np.zeros_like(state.x))
    moments = [torch.from_numpy(state.get(name)).to(model.device.now) for name in names]
    gradient = model.new_gradient()
    with model.device.seeded(0), torch.no_grad():
        for key, lr in steps:
            losses.append(loss.backward(batch, key))
            if optimiser.clip and (length := float(gradient.dot(gradient).sqrt())) > optimiser.clip:
                gradient *= optimiser.clip / length
            if isinstance(optimiser, AdamW):
                for group in loss.task.groups(optimiser.lr):
                    _adamw(optimiser, [model.flat, gradient, *moments], state.steps, lr, group)
            elif isinstance(optimiser, InnerSgd):
                _sgd(optimiser, model.flat, gradient, moments, lr)
            gradient.zero_()
            state.steps += 1
            if state.steps % _STEPS_PER_FLUSH == 0:  # In an embedding they would sink into slow subnormals.
                for moment in moments:
                    moment.masked_fill_(moment.abs() < _NEGLIGIBLE, 0)
    model.drop_gradient()
    if not model.device.is_cpu:
        for name, moment in zip(names, moments, strict=True):
            torch.from_numpy(state.get(name)).copy_(moment)
    worker.figures = {"loss": sum(losses) / len(losses)}
    return model.flat.to("cpu", copy=True).numpy()


def _adamw(settings: AdamW, vectors: list[Tensor], steps: int, lr: float, group: Group) -> None:
    x, gradient, mean, square = (vector[group.part] for vector in vectors)
    if x.numel():
        damping = group.damping and group.damping * float(gradient.square().mean().sqrt())
        count = torch.tensor(float(steps), device=x.device)
        adamw(
            *([x], [gradient], [mean], [square], [], [count]),
            fused=True,
            amsgrad=False,
            beta1=settings.beta1,
            beta2=settings.beta2,
            lr=lr * group.gain,
            weight_decay=settings.weight_decay / group.gain,
            eps=settings.eps + damping,
            maximize=False,
        )


def _sgd(settings: InnerSgd, x: Tensor, gradient: Tensor, moments: list[Tensor], lr: float) -> None:
    if settings.weight_decay:
        x *= 1 - lr * settings.weight_decay
    options = {"weight_decay": 0.0, "dampening": 0.0, "nesterov": False, "maximize": False}
    sgd([x], [gradient], [*moments], momentum=settings.momentum, lr=lr, **options)  # type: ignore[arg-type]
