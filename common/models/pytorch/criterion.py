"""From a module's outputs and the targets to the loss, and to a score for each class.

torch broadcasts where shapes differ, so a loss can run and yet mean nothing. How the targets are given to it
is therefore settled once, by trying it on made-up outputs.
"""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from byzwire.common.models.pytorch.outputs import is_single, last_activation, logits_of, main_output

Form = Callable[[Tensor, Tensor], Tensor]  # From the main output and the targets, those that the loss takes.

_TAKE_CLASSES = ("crossentropy", "nll", "multimargin")


def _as_they_are(output: Tensor, targets: Tensor) -> Tensor:
    return targets


def _as_floats(output: Tensor, targets: Tensor) -> Tensor:
    return targets.to(output.dtype)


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


class Criterion:
    """It is fitted to the `outputs` and `targets` of a trial batch, whose outputs it then overwrites.

    `classes` is 0 if the targets are no classes, and `regression` says that the user has declared that.
    """

    def __init__(self, loss: Any, outputs: Any, targets: Any, classes: int, regression: bool) -> None:
        self._loss, self._classes, self._regression = loss, classes, regression
        self._stock = _stock_name(loss) if loss else None
        self._form: Form | None = None
        output = main_output(outputs)
        if output is None and (not loss or self._stock):
            raise TypeError(
                f"`forward` must give a tensor, or a dict with `logits`, not this {type(outputs).__name__}"
            )
        self._activation = None if output is None else last_activation(output)
        with torch.no_grad():
            if output is not None:
                self._check(output, targets)
                self._form = self._fitting_form(outputs, output.detach(), targets)
            if not isinstance(found := self(outputs, targets), Tensor) or found.ndim:
                raise ValueError("the loss must be one number, the mean over the batch")
            is_open = loss and classes == 2 and not self._activation and isinstance(targets, Tensor)
            if is_open and output is not None and is_single(output):
                reads_probabilities = self._reads_probabilities(outputs, output.detach(), targets)
                self._activation = "sigmoid" if reads_probabilities else None

    def __call__(self, outputs: Any, targets: Any) -> Any:
        if self._loss and not self._stock:
            output = main_output(outputs) if self._form else None
            return self._loss(
                outputs, self._form(output, targets) if self._form and output is not None else targets
            )
        output = self._main(outputs)
        if self._stock and self._stock not in _TAKE_CLASSES:
            targets = _like_the_output(output, targets)
            return self._loss(
                output, 2 * targets - 1 if self._stock == "softmargin" and self._classes else targets
            )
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
        if (output := main_output(outputs)) is None or (self._classes and output.ndim > 2):
            return None
        output = self._main(outputs)
        return logits_of(output, self._activation) if self._classes else output.reshape(len(output), -1)

    def _main(self, outputs: Any) -> Tensor:
        output = main_output(outputs)
        assert output is not None
        return output.float() if output.element_size() < 4 else output

    def _check(self, output: Tensor, targets: Any) -> None:
        is_ours = not self._loss or self._stock
        if is_ours and not isinstance(targets, Tensor):
            raise TypeError("the targets must be one tensor; for others, give model.loss")
        if self._classes and output.ndim < 3 and logits_of(output, None).shape[1] < self._classes:
            raise ValueError(f"the module has too few outputs for {self._classes} classes")
        if not self._loss and not self._classes and not self._regression and targets.is_floating_point():
            raise ValueError(
                "a target is no class; give model.loss, or for the mean square set data.regression = true"
            )
        if self._stock and getattr(self._loss, "reduction", "mean") not in ("mean", "batchmean"):
            raise ValueError('the loss must be the mean over the batch; give it reduction="mean"')
        if self._stock and self._stock.endswith("withlogits") and self._activation == "sigmoid":
            raise ValueError("the module ends in a sigmoid, and this loss applies another; use nn.BCELoss")

    def _fitting_form(self, outputs: Any, output: Tensor, targets: Any) -> Form | None:
        """For a user's function, the first in which it pairs each output with its own target."""
        if not self._loss or self._stock or not isinstance(targets, Tensor) or targets.ndim != 1:
            return None
        if output.ndim > 2 or len(output) != len(targets) or not output.is_contiguous():
            return None
        kept = output.clone()
        output.copy_(torch.linspace(0.1, 0.9, output.numel()).square().view_as(output))
        ordered = (torch.arange(len(targets)) > 0).to(targets.dtype)
        try:
            for form in (_as_they_are, _as_floats, _like_the_output):
                try:
                    with warnings.catch_warnings(action="ignore"):
                        one, other = (
                            self._loss(outputs, form(output, t)) for t in (ordered, ordered.flip(0))
                        )
                    if not torch.isclose(one, other, rtol=1e-5).all():
                        return None if form is _as_they_are else form
                except Exception:  # The user's own. If no form fits, the plain call reports it.
                    continue
        finally:
            output.copy_(kept)
        return None

    def _reads_probabilities(self, outputs: Any, output: Tensor, targets: Tensor) -> bool:
        """As the mean square does. Read as a logit, an output below 0 suits the first class ever better."""
        losses = []
        for value in (0.0, -5.0):
            output.fill_(value)
            try:
                losses.append(self(outputs, torch.zeros_like(targets)))
            except RuntimeError:  # It takes only values from 0 to 1.
                return True
        return not losses[1] < losses[0]


def loaded_loss(found: Any) -> Any:
    """A class stands for an instance of it."""
    loss = found() if isinstance(found, type) else found
    if isinstance(loss, nn.Module) and any(parameter.requires_grad for parameter in loss.parameters()):
        raise ValueError("its parameters would not be trained; move them into the module, or freeze them")
    return loss
