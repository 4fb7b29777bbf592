"""The ways in which a user's module may want its inputs. The first that works on a trial batch is kept."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from byzwire.common.data.torch_dataset import TARGET_NAMES
from byzwire.common.errors import InputError


@dataclass(frozen=True)
class Call:
    """This one passes the inputs as one argument."""

    target_name: str | None = None  # The keyword for the targets, if the module computes its own loss.

    def __call__(self, module: nn.Module, inputs: Any, targets: Any) -> Any:
        arguments, keywords = self.arguments(inputs)
        return module(*arguments, **keywords, **({self.target_name: targets} if self.target_name else {}))

    def arguments(self, inputs: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
        return [inputs], {}


@dataclass(frozen=True)
class Reshaped(Call):
    """Rows of a file, in that shape, and as integers if they are `ids`."""

    shape: tuple[int, ...] = ()
    ids: bool = False

    def arguments(self, inputs: Tensor) -> tuple[Sequence[Any], Mapping[str, Any]]:
        return [(inputs.long() if self.ids else inputs).view(-1, *self.shape)], {}


@dataclass(frozen=True)
class InOrder(Call):
    """Each member as an argument of its own."""

    def arguments(self, inputs: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
        if isinstance(inputs, Mapping):
            return [value for value in inputs.values() if isinstance(value, Tensor)], {}
        return inputs, {}


@dataclass(frozen=True)
class ByName(Call):
    """Those members as keywords."""

    names: tuple[str, ...] = ()

    def arguments(self, inputs: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
        return [], {name: inputs[name] for name in self.names}


def for_rows(shape: tuple[int, ...], declared: Sequence[int] | None) -> Iterator[Call]:
    """An image of one channel, the file's shape or a flat row; as floats, and then as ids."""
    if declared and (prod(declared) != prod(shape) or min(declared) < 1):
        raise InputError(f"model.input_shape: {list(declared)} does not hold {prod(shape)} features")
    guesses = [(1, *shape) if len(shape) == 2 else shape, shape, (prod(shape),)]
    shapes = dict.fromkeys([tuple(declared)] if declared else guesses)
    return (Reshaped(None, candidate, ids) for ids in (False, True) for candidate in shapes)


def for_items(
    module: nn.Module, inputs: Any, *, named_targets: bool, may_take_targets: bool
) -> Iterator[Call]:
    """A module that takes `labels` from a dict gets them first, since it may shift them, as for a text."""
    signature = inspect.signature(getattr(module, "_orig_mod", module).forward).parameters
    name = next((name for name in TARGET_NAMES if name in signature), None)
    if name is None and any(p.kind is p.VAR_KEYWORD for p in signature.values()):
        name = TARGET_NAMES[0]
    ways = [None] if not (name and may_take_targets) else [name, None] if named_targets else [None, name]
    for target_name in ways:
        if isinstance(inputs, Mapping):
            known = tuple(key for key in inputs if key in signature)
            tensors = tuple(key for key, value in inputs.items() if isinstance(value, Tensor))
            if known and named_targets:
                yield ByName(target_name, known)
            yield Call(target_name)
            yield ByName(target_name, known or tensors)
            if len(tensors) == 1:
                yield InOrder(target_name)
        else:
            yield Call(target_name)
            if isinstance(inputs, list | tuple):
                yield InOrder(target_name)


class _Casts(TorchFunctionMode):
    """Keeps all that is turned from floats into integers."""

    def __init__(self) -> None:
        self.found: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_cast = getattr(func, "__name__", "") in ("long", "int", "to", "type")
        if is_cast and isinstance(result, Tensor) and isinstance(args[0], Tensor):
            is_whole = not (result.is_floating_point() or result.is_complex() or result.dtype == torch.bool)
            self.found += [result.tolist()] if is_whole and args[0].is_floating_point() else []
        return result


def reads_ids(module: nn.Module, call: Reshaped, zeros: Tensor) -> bool:
    """Whether it takes any of its inputs as integers, which scaling would turn into other ones."""
    if call.ids:
        return True
    with torch.no_grad(), _Casts() as at_zero:
        call(module, zeros, None)
    if not at_zero.found:
        return False
    with torch.no_grad(), _Casts() as at_one:
        call(module, torch.ones_like(zeros), None)
    return bool(at_zero.found != at_one.found)
