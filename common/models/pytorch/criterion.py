"""From a module's outputs and the targets to the loss, and to a score for each class.

torch broadcasts where shapes differ, so a loss can run and yet mean nothing. How the targets are given to it
is therefore settled once, by trying it on made-up outputs.
"""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from byzwire.common.models.pytorch.outputs import (
    is_single,
    last_activation,
    logits_of,
    main_output,
    tensors_in,
)

Form = Callable[[Tensor, Tensor], Tensor]  # From the main output and the targets, those that the loss takes.

_TAKE_CLASSES = ("crossentropy", "nll", "multimargin")


def _as_they_are(output: Tensor, targets: Tensor) -> Tensor:
    return targets


def _as_floats(output: Tensor, targets: Tensor) -> Tensor:
    return targets.to(output.dtype)


def _as_signs(output: Tensor, targets: Tensor) -> Tensor:
    return 2 * targets - 1


def _like_the_output(output: Tensor, targets: Tensor) -> Tensor:
    if targets.numel() != output.numel() and output.ndim == 2 and not targets.is_floating_point():
        targets = functional.one_hot(targets, output.shape[1])
    if targets.numel() != output.numel():
        raise ValueError(
            f"the outputs have shape {tuple(output.shape)}, and the targets {tuple(targets.shape)}"
        )
    return targets.to(output.dtype).reshape(output.shape)


def _stock_name(loss: Any) -> str | None:
    """For one of torch's own, its name in lower case and without `loss` or underscores."""
    function = loss.func if isinstance(loss, partial) else loss
    kind = function if inspect.isfunction(function) else type(function)
    if kind.__module__ not in ("torch.nn.functional", "torch.nn.modules.loss"):
        return None
    return str(kind.__name__).lower().replace("_", "").replace("loss", "")


def _classes_second(logits: Tensor, targets: Tensor) -> Tensor:
    """With a target for each token or pixel, torch wants the classes on the second axis."""
    shape, second, last = tuple(targets.shape), logits.shape[:1] + logits.shape[2:], logits.shape[:-1]
    if logits.ndim == 2 and shape == last:
        return logits
    if (shape == second) != (shape == last) and logits.shape[1 if shape == second else -1] > 1:
        return logits if shape == second else logits.movedim(-1, 1)
    raise ValueError(
        f"outputs of shape {tuple(logits.shape)} and whole targets of shape {shape} do not show which axis "
        "holds the classes; give model.loss"
    )


class TooFewOutputsError(ValueError):
    def __init__(self, output: Tensor, classes: int) -> None:
        self.is_single = is_single(output)
        mend = "; if the labels are numbers to predict, set data.regression = true" if self.is_single else ""
        super().__init__(f"the module has too few outputs for {classes} classes{mend}")


@contextmanager
def _made_up(output: Tensor, values: Tensor | float) -> Iterator[None]:
    """Put those values in the place of the output's own, wherever the user's loss will look for them."""
    kept = output.clone()
    output.copy_(torch.as_tensor(values))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        output.copy_(kept)


def _varied(output: Tensor) -> Tensor:
    return torch.linspace(0.1, 0.9, output.numel()).square().view(output.shape)


class Criterion:
    """It is fitted to the `outputs` and `targets` of a trial batch.

    `classes` is 0 if the targets are no classes, and `regression` says that the user has declared that.
    """

    def __init__(self, loss: Any, outputs: Any, targets: Any, classes: int, regression: bool) -> None:
        self._loss, self._classes, self._regression = loss, classes, regression
        self._stock = _stock_name(loss) if loss else None
        self._forms: list[Form] = []
        self._member = self._member_in_use(outputs, targets)
        self.takes_numbers = False  # It compares a single output with the target, as the mean square does.
        output = self._output(outputs)
        if output is None and (not loss or self._stock):
            raise TypeError(
                f"`forward` must give a tensor, or a dict with `logits`, not this {type(outputs).__name__}"
            )
        self._activation = None if output is None else last_activation(output)
        self.width = output.shape[1] if output is not None and output.ndim == 2 else 1
        with torch.no_grad():
            if output is not None:
                self._check(output, targets)
            if output is not None and loss and isinstance(targets, Tensor) and output.is_contiguous():
                self._fit(outputs, output.detach(), targets)
            if not isinstance(found := self(outputs, targets), Tensor) or found.ndim:
                raise ValueError("the loss must be one number, the mean over the batch")

    def __call__(self, outputs: Any, targets: Any) -> Any:
        for form in self._forms:
            targets = form(self._main(outputs), targets)
        if self._loss and not self._stock:
            return self._loss(outputs, targets)
        output = self._main(outputs)
        if self._stock and self._stock not in _TAKE_CLASSES:
            return self._loss(output, _like_the_output(output, targets))
        is_numbers = targets.is_floating_point() or (self._regression and targets.numel() == output.numel())
        if is_numbers and not self._stock and not self._classes:
            return functional.mse_loss(output, _like_the_output(output, targets))
        logits = logits_of(output, self._activation)
        if self._stock == "nll" and logits is not output:
            logits = logits.log_softmax(-1)
        if self._classes:
            targets = targets.reshape(-1).long()
        logits = logits if targets.is_floating_point() else _classes_second(logits, targets)
        return (self._loss or functional.cross_entropy)(logits, targets)

    def scores(self, outputs: Any) -> Tensor | None:
        """For each row, the logits of its classes; or with no classes, its outputs."""
        if (output := self._output(outputs)) is None or (self._classes and output.ndim > 2):
            return None
        output = self._main(outputs)
        return logits_of(output, self._activation) if self._classes else output.reshape(len(output), -1)

    def _output(self, outputs: Any) -> Tensor | None:
        return main_output(outputs) if self._member is None else tensors_in(outputs)[self._member]

    def _main(self, outputs: Any) -> Tensor:
        output = self._output(outputs)
        assert output is not None
        return output.float() if output.element_size() < 4 else output

    def _member_in_use(self, outputs: Any, targets: Any) -> Any:
        """Of several outputs, the first that a user's loss heeds, unless it heeds the usual one."""
        if not self._loss or self._stock or isinstance(outputs, Tensor):
            return None
        members, heeded = tensors_in(outputs), []
        for name, member in members.items():
            with torch.no_grad(), suppress(Exception):  # The user's own, which the plain call reports.
                before = self._loss(outputs, targets)
                with _made_up(member.detach(), _varied(member)):
                    heeded += [] if torch.equal(before, self._loss(outputs, targets)) else [name]
        return (
            None
            if any(members[name] is main_output(outputs) for name in heeded)
            else next(iter(heeded), None)
        )

    def _check(self, output: Tensor, targets: Any) -> None:
        is_ours = not self._loss or self._stock
        if is_ours and not isinstance(targets, Tensor):
            raise TypeError("the targets must be one tensor; for others, give model.loss")
        if self._classes and output.ndim < 3 and logits_of(output, None).shape[1] < self._classes:
            raise TooFewOutputsError(output, self._classes)
        if not self._loss and not self._classes and not self._regression and targets.is_floating_point():
            raise ValueError(
                "a target is no class; give model.loss, or for the mean square set data.regression = true"
            )
        if self._stock and getattr(self._loss, "reduction", "mean") not in ("mean", "batchmean"):
            raise ValueError('the loss must be the mean over the batch; give it reduction="mean"')
        if self._stock and self._stock.endswith("withlogits") and self._activation == "sigmoid":
            raise ValueError("the module ends in a sigmoid, and this loss applies another; use nn.BCELoss")

    def _fit(self, outputs: Any, output: Tensor, targets: Tensor) -> None:
        def loss_at(values: Tensor | float, given: Tensor) -> float:
            """NaN if the loss does not take them."""
            with _made_up(output, values), suppress(Exception):  # The user's own.
                return float(self(outputs, given))
            return math.nan

        if not self._stock and targets.shape == output.shape[:1] and output.ndim < 3:
            ordered = (torch.arange(len(targets)) > 0).to(targets.dtype)
            for form in (_as_they_are, _as_floats, _like_the_output):
                self._forms = [form]
                one, other = (loss_at(_varied(output), given) for given in (ordered, ordered.flip(0)))
                if abs(one - other) > 1e-5 * abs(one):  # It pairs each output with its own target.
                    break
            else:
                self._forms = []
        if self._classes == 2 and is_single(output) and not self._activation:
            at_zero, far_below = (loss_at(value, torch.zeros_like(targets)) for value in (0.0, -5.0))
            if at_zero == far_below:  # A target of 0 says nothing to it, as to the hinge.
                self._forms.append(_as_signs)
            elif not far_below < at_zero:  # As a logit, an output below 0 would suit the first class better.
                self._activation, self.takes_numbers = "sigmoid", far_below > at_zero


def loaded_loss(found: Any) -> Any:
    """A class stands for an instance of it."""
    loss = found() if isinstance(found, type) else found
    if isinstance(loss, nn.Module) and any(parameter.requires_grad for parameter in loss.parameters()):
        raise ValueError("its parameters would not be trained; move them into the module, or freeze them")
    return loss
