"""A torch module on its data.

BatchNorm's running statistics never travel. Whoever evaluates or saves the model measures them afresh on
data of its own, so no worker can poison them.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from byzwire.common.components import blaming
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.data.features import to_dense
from byzwire.common.errors import InputError
from byzwire.common.models.penalty import Penalty
from byzwire.common.models.saved import SavedModel
from byzwire.common.models.supervised import Measurement, SupervisedTask
from byzwire.common.models.torch_module import TorchModule, class_scores
from byzwire.common.numerics import Array, Floats, Indices, ParameterSpec, permutation
from byzwire.common.storage.results import Scores

_CHUNK_ROWS = 256
_CHUNK_VALUES = 1 << 25
_STATISTICS_ROWS = 4096


class TorchTask(SupervisedTask):
    def __init__(
        self, model: TorchModule, data: Dataset, penalty: Penalty, shape: Sequence[int] | None
    ) -> None:
        shapes = {name: tuple(parameter.shape) for name, parameter in model.trained.items()}
        self.parameters = ParameterSpec(shapes, model.flat.numpy().dtype)
        super().__init__(data, penalty, self.dim)
        self._model = model
        self._initial = model.flat.numpy().copy()
        self._shape = model.fitting_shape(data.layout.shape, shape) if data.layout else ()
        self._chunk_rows = max(4, min(_CHUNK_ROWS, _CHUNK_VALUES // max(1, data.width)))
        self._own = data.train or data.test
        self.least_batch = 2 if model.norms else 1
        if model.norms and not self._own:
            raise InputError(
                "data.test: the model has BatchNorm, whose statistics the server measures itself so that no "
                "worker can poison them; give the server some rows of its own"
            )
        if self._own:
            self._try_out(self._own)

    def _try_out(self, examples: Examples) -> None:
        """Refuse now, on the CPU, what would fail in every worker."""
        model = self._model
        model.use(())
        with model.seeded(0), torch.no_grad(), blaming(model.name, InputError):
            inputs, targets = self._batch(examples, np.resize(examples.rows, 2), torch.device("cpu"))
            outputs = model.module(inputs)
        with blaming(model.loss_name, InputError):
            if isinstance(outputs, Tensor) and class_scores(outputs).shape[1] < len(self.data.classes):
                raise ValueError(f"the module has too few outputs for {len(self.data.classes)} classes")
            if model.loss(outputs, targets).ndim:
                raise ValueError("the loss must be one number, the mean over the batch")

    def start(self, x: Floats) -> None:
        x[:] = self._initial

    def load(self, x: Floats, saved: SavedModel) -> None:
        self._model.load(saved)
        x[:] = self._model.flat.numpy()

    def warm_up(self, x: Floats) -> None:
        pass

    def tensors(self, x: Floats) -> Mapping[str, Array]:
        self._settle(x)
        return self._model.state()

    def evaluate(self, x: Floats) -> Scores:
        self._settle(x)
        return super().evaluate(x)

    def score(self, x: Floats, examples: Examples) -> tuple[float, float | None]:
        with torch.no_grad():
            return self._pass(examples, examples.rows, 0, True, None)

    def value(self, x: Floats, examples: Examples, rows: Indices, key: int) -> float:
        self._model.set(x)
        self._model.use()
        with torch.no_grad():
            return self._pass(examples, rows, key, True, None)[0]

    def measure(self, x: Floats, examples: Examples, rows: Indices, key: int, scored: bool) -> Measurement:
        if not scored:  # Else `evaluate` has settled the module.
            self._model.set(x)
            self._model.use()
        gradient = torch.zeros_like(self._model.flat)
        with torch.enable_grad():
            loss, accuracy = self._pass(examples, rows, key, scored, self._model.views(gradient))
        return gradient.cpu().numpy(), loss, accuracy

    def _pass(
        self, examples: Examples, rows: Indices, key: int, scored: bool, gradients: list[Tensor] | None
    ) -> tuple[float, float | None]:
        model, total, correct = self._model, 0.0, None
        with model.seeded(key), blaming(model.name):
            for part in self._chunks(rows):
                inputs, targets = self._batch(examples, part, model.move_to_device())
                outputs = model.module(inputs)
                loss = model.loss(outputs, targets) * (part.size / rows.size)
                if gradients is not None:
                    found = torch.autograd.grad(loss, model.parameters, allow_unused=True)
                    for gradient, more in zip(gradients, found, strict=True):
                        if more is not None:
                            gradient.add_(more)
                if scored:
                    total += loss.item()
                    if self.data.classes and isinstance(outputs, Tensor):
                        correct = (correct or 0) + int((class_scores(outputs).argmax(1) == targets).sum())
        return total, None if correct is None else correct / rows.size

    def _chunks(self, rows: Indices) -> Iterator[Indices]:
        """Long batches go in even parts, each of which samples all of the rows' range."""
        count = -(-rows.size // self._chunk_rows)
        return (rows[first::count] for first in range(count))

    def _batch(self, examples: Examples, rows: Indices, device: torch.device) -> tuple[Any, Any]:
        def placed(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {name: placed(item) for name, item in value.items()}
            if isinstance(value, list | tuple):
                return [placed(item) for item in value]
            return value.to(device, self._model.dtype if value.is_floating_point() else None)

        if self.data.layout:
            inputs = torch.from_numpy(to_dense(examples.features[rows]))
            return placed(inputs).view(-1, *self._shape), placed(torch.from_numpy(examples.labels[rows]))
        inputs, targets = default_collate([examples.features[row] for row in rows.tolist()])
        targets = torch.from_numpy(examples.labels[rows]) if self.data.classes else targets
        return placed(inputs), placed(targets)

    def _settle(self, x: Floats) -> None:
        """Put the module at x in evaluation mode, with statistics that suit x."""
        model = self._model
        model.set(x)
        if model.norms and self._own:
            examples, momenta = self._own, [norm.momentum for norm in model.norms]
            rows = examples.rows[permutation(0, examples.rows.size)[:_STATISTICS_ROWS]]
            model.use(model.norms)
            with model.seeded(0), torch.no_grad(), blaming(model.name):
                for count, part in enumerate(self._chunks(rows), 1):
                    for norm in model.norms:
                        norm.momentum = 1 / count  # So the running statistics are plain means.
                    model.module(self._batch(examples, part, model.move_to_device())[0])
            for norm, momentum in zip(model.norms, momenta, strict=True):
                norm.momentum = momentum
        model.use(())
