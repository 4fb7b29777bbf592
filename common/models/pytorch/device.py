"""Where a module computes, and with which draws."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from byzwire.common.errors import InputError


class Device:
    """Until it is opened it is the CPU with one thread, since neither CUDA nor OpenMP survives a fork."""

    def __init__(self, name: str, threads: int) -> None:
        self.now = torch.device("cpu")
        self.is_open = False
        self.uses_cudnn = True
        self._name, self._threads = name, threads

    @property
    def is_cpu(self) -> bool:
        """Once it is open."""
        return self._name.partition(":")[0] == "cpu"

    def open(self) -> None:
        try:
            self.now = torch.empty(0, device=self._name).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(f"model.device: {self._name}: {str(error).splitlines()[0]}") from None
        self.is_open = True

    @contextmanager
    def seeded(self, key: int) -> Iterator[None]:
        """Make torch's draws and sums depend on `key` alone, and leave the caller's settings as they were."""
        with ExitStack() as restore:
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            torch.set_num_threads(self._threads if self.is_open else 1)
            torch.default_generator.manual_seed(key)  # torch.manual_seed would reseed every device.
            if self.now.type != "cpu":
                backend = torch.get_device_module(self.now)
                restore.callback(backend.set_rng_state, backend.get_rng_state(self.now), self.now)
                backend.set_rng_state(torch.Generator(self.now).manual_seed(key).get_state(), self.now)
                cudnn: Any = torch.backends.cudnn
                restore.enter_context(
                    cudnn.flags(enabled=self.uses_cudnn, benchmark=False, deterministic=True)
                )
            yield

    def placed(self, value: Any, dtype: torch.dtype) -> Any:
        """A batch, of any make, with its tensors on this device and its floats of that type."""
        if isinstance(value, Tensor):
            return value.to(self.now, dtype if value.is_floating_point() else None)
        if isinstance(value, Mapping):
            return {name: self.placed(item, dtype) for name, item in value.items()}
        if hasattr(value, "to"):  # Such as a PackedSequence.
            return value.to(self.now)
        if isinstance(value, list | tuple):
            items = [self.placed(item, dtype) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else items
        return value
