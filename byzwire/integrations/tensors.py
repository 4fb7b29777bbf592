"""A user's model as named tensors: a torch module, or a dict or a list of arrays. It imports no torch."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from byzwire.common.errors import InputError
from byzwire.common.models.external import is_floating, statistics_among
from byzwire.common.models.saved import BFLOAT16
from byzwire.common.numerics import Array, Floats


def _is_torch(value: object, kind: str) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module if kind == "module" else torch.Tensor)


def holds_floats(tensor: Any) -> bool:
    return (
        bool(tensor.is_floating_point()) if _is_torch(tensor, "tensor") else is_floating(np.asarray(tensor))
    )


def read(tensor: Any) -> Array:
    """On the CPU, in its own type. It is a view where it can be."""
    if not _is_torch(tensor, "tensor"):
        return np.asarray(tensor)
    torch, tensor = sys.modules["torch"], tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(BFLOAT16))
    return np.asarray(tensor.numpy())


class Tensors:
    """They are looked up afresh each time, since a user may replace one, or move the module."""

    def __init__(self, model: Any) -> None:
        self._model, self.is_module = model, _is_torch(model, "module")
        if not self.is_module and not isinstance(model, Mapping | list):
            raise InputError(
                f"model: give a torch module or a dict of NumPy arrays, not {type(model).__name__}"
            )
        for name, tensor in self.named().items():
            if _is_torch(tensor, "tensor") and sys.modules["torch"].nn.parameter.is_lazy(tensor):
                raise InputError(
                    f"model: `{name}` is lazy, and has no shape yet; run one batch through it first"
                )

    def named(self) -> dict[str, Any]:
        """A tied tensor is here under each of its names."""
        if self.is_module:
            tensors = self._model.state_dict(keep_vars=True).items()
            return {name.replace("_orig_mod.", ""): t for name, t in tensors if _is_torch(t, "tensor")}
        return {str(key): self._model[key] for key in self._keys()}

    def trained(self) -> list[str]:
        """The first name of each tensor that training changes."""
        names: dict[int, str] = {}
        for name, tensor in self.named().items():
            if tensor.requires_grad if self.is_module else holds_floats(tensor):
                names.setdefault(id(tensor), name)
        return list(names.values())

    def to_share(self) -> dict[str, Array]:
        named = self.named()
        wanted = {*self.trained(), *statistics_among(named)} if self.is_module else named
        return {name: read(tensor) for name, tensor in named.items() if name in wanted}

    def frozen(self) -> dict[str, Any]:
        """The parameters of a module that are not trained."""
        parameters = (
            {id(p) for p in self._model.parameters() if not p.requires_grad} if self.is_module else ()
        )
        return {name: t for name, t in self.named().items() if id(t) in parameters and holds_floats(t)}

    def write(self, values: Mapping[str, Floats]) -> None:
        """In place, so that each tensor keeps its device and type, and an optimiser its hold on it."""
        named = self.named()
        keys = {} if self.is_module else {str(key): key for key in self._keys()}
        for name, new in values.items():
            if _is_torch(tensor := named[name], "tensor"):
                tensor.detach().copy_(sys.modules["torch"].from_numpy(new))
            elif isinstance(tensor, np.ndarray) and tensor.flags.writeable:
                tensor[...] = new
            else:
                self._model[keys[name]] = new.astype(np.asarray(tensor).dtype)

    def _keys(self) -> Any:
        return list(self._model) if isinstance(self._model, Mapping) else range(len(self._model))
