"""What a module's outputs mean: which tensor holds the scores, and whether they are probabilities."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

Activation = Literal["sigmoid", "softmax"] | None

_SCORE_NAMES = ("logits", "logit", "scores", "output", "outputs", "out", "predictions", "prediction", "pred")
# The steps of a graph after which probabilities are still probabilities.
_KEEP_THE_RANGE = (
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "Transpose", "Permute"),
    *("Clone", "ToCopy", "Alias", "Clamp", "Mean", "Cat", "Stack"),
)
_LEAST_CHANCE = 1e-30


def _members(outputs: Any) -> dict[Any, Any]:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    if hasattr(outputs, "_asdict"):
        return dict(outputs._asdict())
    return dict(enumerate(outputs)) if isinstance(outputs, tuple | list) else getattr(outputs, "__dict__", {})


def tensors_in(outputs: Any) -> dict[Any, Tensor]:
    """The members of a dict, an object or a tuple that have a value for each row."""
    return {name: t for name, t in _members(outputs).items() if isinstance(t, Tensor) and t.ndim}


def main_output(outputs: Any) -> Tensor | None:
    """The tensor itself; of a dict or an object its `logits`, or its only one; and of a tuple the first."""
    if isinstance(outputs, Tensor):
        return outputs
    tensors = tensors_in(outputs)
    if named := [name for name in _SCORE_NAMES if name in tensors]:
        return tensors[named[0]]
    is_clear = len(tensors) == 1 or isinstance(outputs, tuple | list)
    return next(iter(tensors.values()), None) if is_clear else None


def own_loss(outputs: Any) -> Tensor | None:
    """The loss that a module has computed itself."""
    members = {"loss": outputs} if isinstance(outputs, Tensor) else _members(outputs)
    numbers = {name: t for name, t in members.items() if isinstance(t, Tensor) and not t.ndim}
    if "loss" in numbers:
        return numbers["loss"]
    return next(iter(numbers.values())) if len(numbers) == 1 and isinstance(outputs, tuple | list) else None


def last_activation(output: Tensor) -> Activation:
    """Read from the graph, so `output` must have been computed with gradients on."""
    step: Any = output.grad_fn
    while step and step.name().startswith(_KEEP_THE_RANGE):
        step = step.next_functions[0][0]
    name = step.name() if step else ""
    return "sigmoid" if name.startswith("Sigmoid") else "softmax" if name.startswith("Softmax") else None


def is_single(output: Tensor) -> bool:
    return output.ndim == 1 or output.shape[1:] == (1,)


def logits_of(output: Tensor, activation: Activation) -> Tensor:
    """A single output is the score of the second of two classes."""
    if activation == "softmax" and not is_single(output):
        return output.clamp_min(_LEAST_CHANCE).log()
    if activation:
        output = torch.log(output.clamp_min(_LEAST_CHANCE)) - torch.log((1 - output).clamp_min(_LEAST_CHANCE))
    return nn.functional.pad(output.reshape(-1, 1), (1, 0)) if is_single(output) else output
