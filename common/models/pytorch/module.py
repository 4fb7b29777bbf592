"""A torch module as a function of one flat vector: its trainable parameters, each tied one counted once.

Until it is first `set` it stays on the CPU and runs no backward pass, so that a launcher may fork.
"""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from byzwire.common.components import user_code
from byzwire.common.errors import InputError
from byzwire.common.models.pytorch.device import Device
from byzwire.common.models.saved import SavedModel
from byzwire.common.numerics import Array, DType, Floats

_HALVES = (torch.bfloat16, torch.float16)


def cast_floats(module: nn.Module, dtype: torch.dtype) -> None:
    """`module.to(dtype)` would also throw away the imaginary part of a complex buffer."""
    if dtype == torch.float64:
        module.double()
    else:
        module.float()


class TorchModule:
    """`name` is blamed for what the module raises. With `autocast`, frozen weights keep their type."""

    def __init__(
        self, build: Callable[[], Any], name: str, device: Device, dtype: DType, key: int, autocast: bool
    ) -> None:
        self.name, self.title, self.device = name, user_code.short(name), device
        self.dtype: torch.dtype = getattr(torch, dtype.name)
        self.autocast: torch.dtype | None = torch.bfloat16 if autocast else None
        self.companions: list[nn.Module] = []  # They move with it, as a loss with buffers must.
        with device.seeded(key):
            self.module: nn.Module = build()
            self._require_trainable()
            self.half = next((p.dtype for p in self.module.parameters() if p.dtype in _HALVES), None)
            if not autocast:
                cast_floats(self.module, self.dtype)
            self._gather()
        self._training = [part for part in self.module.modules() if part.training]  # No others will be.
        self.norms = [p for p in self._training if isinstance(p, _NormBase) and p.track_running_stats]
        # cuDNN refuses an RNN's backward pass in evaluation mode, and moves its weights out of `flat`.
        device.uses_cudnn = not any(isinstance(part, nn.RNNBase) for part in self.module.modules())

    def _require_trainable(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise InputError(f"{self.title} must return an nn.Module, not {type(self.module).__name__}")
        trained = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        if not trained or any(nn.parameter.is_lazy(parameter) for parameter in self.module.parameters()):
            raise InputError(f"{self.title}: the module needs trainable parameters, and no lazy ones")
        if any(parameter.is_complex() for parameter in trained):
            raise InputError(f"{self.title}: only real parameters can be trained; see torch.view_as_complex")

    @property
    def has_fixed_tensors(self) -> bool:
        statistics = sum(len(list(norm.buffers())) for norm in self.norms)
        frozen = any(not parameter.requires_grad for parameter in self.module.parameters())
        return frozen or len(list(self.module.buffers())) > statistics

    @property
    def bytes(self) -> int:
        tensors = chain(self.module.parameters(), (buffer for *_, buffer in self._buffers))
        return sum(tensor.nbytes for tensor in tensors)

    def _gather(self) -> None:
        """Make the trainable parameters views of `flat`, and note the buffers as they stand."""
        self.module.to(self.device.now)
        self.trained = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
        self.parameters = list(self.trained.values())
        self.flat = torch.cat(
            [parameter.detach().reshape(-1).to(self.dtype) for parameter in self.parameters]
        )
        for parameter, view in zip(self.parameters, self.views(self.flat), strict=True):
            parameter.data = view
        self._buffers = [
            (part, name, buffer.detach().clone())
            for part in self.module.modules()
            for name, buffer in part.named_buffers(recurse=False)
            if buffer.layout == torch.strided
        ]

    def views(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([parameter.numel() for parameter in self.parameters])  # type: ignore[no-untyped-call]
        return [part.view(parameter.shape) for part, parameter in zip(parts, self.parameters, strict=True)]

    def open(self) -> None:
        if not self.device.is_open:
            self.device.open()
            if not self.device.is_cpu:
                self.reset_buffers()
                self._gather()
                for companion in self.companions:
                    companion.to(self.device.now)

    def set(self, x: Floats) -> None:
        """Buffers start afresh too, so that no result depends on what was computed before."""
        self.open()
        self.flat.copy_(torch.from_numpy(x if x.flags.writeable else x.copy()))
        self.reset_buffers()

    def reset_buffers(self) -> None:
        """One that has changed its shape is a cache, and is left as it is."""
        for part, name, first in self._buffers:
            if (buffer := getattr(part, name)) is not None and buffer.shape == first.shape:
                if buffer.is_contiguous() and not buffer.requires_grad:
                    buffer.copy_(first)
                else:
                    setattr(part, name, first.clone())

    def changed_parts(self) -> list[nn.Module]:
        """Those, BatchNorm aside, whose buffers of floats have new values since they were reset."""
        changed = (
            part
            for part, name, first in self._buffers
            if first.is_floating_point() and part not in self.norms
            if (buffer := getattr(part, name)) is not None and buffer.shape == first.shape
            if not torch.equal(buffer.nan_to_num(), first.nan_to_num())
        )
        return list(dict.fromkeys(changed))

    def new_gradient(self) -> Tensor:
        """A flat one of zeros, to which each backward pass then adds."""
        gradient = torch.zeros_like(self.flat)
        for parameter, view in zip(self.parameters, self.views(gradient), strict=True):
            parameter.grad = view
        return gradient

    def drop_gradient(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def use(self, training: Collection[nn.Module] | None = None) -> None:
        """Put those parts in training mode, and the rest in evaluation mode. By default, as for training."""
        for part in self._training:
            part.training = training is None or part in training

    def autocasting(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.now.type, self.autocast) if self.autocast else nullcontext()

    def placed(self, batch: Any) -> Any:
        return self.device.placed(batch, self.dtype)

    def _state(self) -> dict[str, Tensor]:
        found = self.module.state_dict().items()
        return {name: t for name, t in found if isinstance(t, Tensor) and t.layout == torch.strided}

    def state(self) -> dict[str, Array]:
        tensors = {name: t.float() if t.dtype in _HALVES else t for name, t in self._state().items()}
        return {name: tensor.cpu().contiguous().numpy().copy() for name, tensor in tensors.items()}

    def load(self, saved: SavedModel) -> None:
        """A tied tensor may be saved under any one of its names."""
        self.reset_buffers()
        tensors = self._state()
        held = {tensor.data_ptr() for name, tensor in tensors.items() if name in saved.tensors}
        with self.device.seeded(0):
            for name, tensor in tensors.items():
                if name in saved.tensors or tensor.data_ptr() not in held:
                    values = saved.tensor(name, tuple(tensor.shape))
                    tensor.copy_(
                        torch.from_numpy(values.astype("f4") if values.dtype.kind == "V" else values)
                    )
            self._gather()
