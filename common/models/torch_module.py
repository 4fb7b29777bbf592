"""A torch module as a function of one flat vector: its trainable parameters, each tied one counted once.

Until it first computes on data it stays on the CPU and runs no backward pass, so that a launcher may fork.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from byzwire.common.components import blaming, user_code
from byzwire.common.data.features import Features, dense_chunks
from byzwire.common.errors import InputError
from byzwire.common.models.saved import SavedModel
from byzwire.common.numerics import Array, DType, Floats

if TYPE_CHECKING:
    from byzwire.common.models.custom import TorchModel


def _default_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    if targets.is_floating_point():
        return nn.functional.mse_loss(outputs.reshape(targets.shape), targets)
    return nn.functional.cross_entropy(class_scores(outputs), targets)


def class_scores(outputs: Tensor) -> Tensor:
    """A single output is the score of the second of two classes."""
    if outputs.ndim == 1 or outputs.shape[1:] == (1,):
        return nn.functional.pad(outputs.reshape(-1, 1), (1, 0))
    return outputs


class TorchModule:
    def __init__(self, settings: "TorchModel", dtype: DType, key: int) -> None:
        self.name = name = settings.factory
        self.title = user_code.short(name)
        loss, build = settings.loss, settings.builder()
        self.dtype: torch.dtype = getattr(torch, dtype.name)
        self._threads = settings.threads
        self._device_name, self._device = settings.device, torch.device("cpu")
        with self.seeded(key):
            self.module = build()
        if not isinstance(self.module, nn.Module):
            raise InputError(f"{self.title} must return an nn.Module, not {type(self.module).__name__}")
        if not self.module.training:
            self.module.train()
        self.module.to("cpu", self.dtype)
        self._training = [part for part in self.module.modules() if part.training]  # No others will be.
        self.norms = [
            part for part in self._training if isinstance(part, _NormBase) and part.track_running_stats
        ]
        self.has_fixed_tensors = self._holds_more_than_x()
        self.loss_name, self.loss = loss or name, user_code.load(loss) if loss else _default_loss
        if isinstance(self.loss, type):
            with blaming(self.loss_name, InputError):
                self.loss = self.loss()
        self._gather()

    def _holds_more_than_x(self) -> bool:
        statistics = sum(len(list(norm.buffers())) for norm in self.norms)
        frozen = any(not parameter.requires_grad for parameter in self.module.parameters())
        return frozen or len(list(self.module.buffers())) > statistics

    def _gather(self) -> None:
        """Make the trainable parameters views of `flat`, and note the buffers as they stand."""
        self.trained = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
        self.parameters = list(self.trained.values())
        if not self.parameters or any(nn.parameter.is_lazy(parameter) for parameter in self.parameters):
            raise InputError(f"{self.title}: the module needs trainable parameters, and no lazy ones")
        self.flat = torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters])
        for parameter, view in zip(self.parameters, self.views(self.flat), strict=True):
            parameter.data = view
        self._buffers = {name: buffer.clone() for name, buffer in self.module.named_buffers()}

    def views(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([parameter.numel() for parameter in self.parameters])  # type: ignore[no-untyped-call]
        return [part.view(parameter.shape) for part, parameter in zip(parts, self.parameters, strict=True)]

    def move_to_device(self) -> torch.device:
        if self._device_name != "cpu" and self._device.type == "cpu":
            try:
                self._device = torch.empty(0, device=self._device_name).device
            except (RuntimeError, AssertionError, ImportError) as error:
                raise InputError(f"model.device: {self._device_name}: {str(error).splitlines()[0]}") from None
            self._device_name = str(self._device)
            self.module.to(self._device)
            self._gather()
        return self._device

    @contextmanager
    def seeded(self, key: int) -> Iterator[None]:
        """Make torch's draws and sums depend on `key` alone, and leave the caller's settings as they were."""
        threads, state = torch.get_num_threads(), torch.get_rng_state()
        torch.set_num_threads(self._threads)
        if self._device.type == "cpu":
            torch.default_generator.manual_seed(key)
        else:
            torch.manual_seed(key)
        try:
            yield
        finally:
            torch.set_rng_state(state)
            torch.set_num_threads(threads)

    def set(self, x: Floats) -> None:
        """Buffers start afresh too, so that no result depends on what was computed before."""
        self.move_to_device()
        self.flat.copy_(torch.from_numpy(x if x.flags.writeable else x.copy()))
        self._reset_buffers()

    def _reset_buffers(self) -> None:
        for name, buffer in self.module.named_buffers() if self._buffers else ():
            buffer.detach().copy_(self._buffers[name])

    def use(self, training: Sequence[nn.Module] | None = None) -> None:
        """Put those parts in training mode, and the rest in evaluation mode. By default, as for training."""
        for part in self._training:
            part.training = training is None or part in training

    def state(self) -> dict[str, Array]:
        return {name: t.cpu().contiguous().numpy().copy() for name, t in self.module.state_dict().items()}

    def load(self, saved: SavedModel) -> None:
        """A tied tensor may be saved under any one of its names."""
        tensors = self.module.state_dict()
        held = {tensor.data_ptr() for name, tensor in tensors.items() if name in saved.tensors}
        for name, tensor in tensors.items():
            if name in saved.tensors or tensor.data_ptr() not in held:
                tensor.copy_(torch.from_numpy(saved.tensor(name, tuple(tensor.shape))))
        self._gather()

    def fitting_shape(self, shape: tuple[int, ...], declared: Sequence[int] | None) -> tuple[int, ...]:
        """The first that the module takes of: an image of one channel, the file's shape, a flat row."""
        if declared and (prod(declared) != prod(shape) or min(declared) < 1):
            raise InputError(f"model.input_shape: {list(declared)} does not hold {prod(shape)} features")
        guesses = [(1, *shape) if len(shape) == 2 else shape, shape, (prod(shape),)]
        shapes = [tuple(declared)] if declared else guesses
        problems = []
        self.use(())
        for candidate in dict.fromkeys(shapes):
            try:
                with self.seeded(0), torch.no_grad(), blaming(self.name, InputError):
                    self.module(torch.zeros(2, *candidate, dtype=self.dtype))
                return candidate
            except InputError as error:
                problems.append(f"as {candidate}, {error}")
        raise InputError(
            f"the module cannot take this data's rows ({'; '.join(problems)}); see model.input_shape"
        )

    def inputs(self, rows: Floats, shape: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(rows).to(self.move_to_device(), self.dtype).view(-1, *shape)

    def scores(self, features: Features, shape: tuple[int, ...], classes: bool) -> Floats:
        self.use(())
        with self.seeded(0), torch.no_grad(), blaming(self.name):
            chunks = dense_chunks(features, 256)
            outputs = torch.cat([self.module(self.inputs(np.array(chunk), shape)) for chunk in chunks])
            return (class_scores(outputs) if classes else outputs.reshape(len(outputs), -1)).cpu().numpy()
