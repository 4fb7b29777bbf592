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

from byzwire.common import plugins
from byzwire.common.arrays import Array, Floats, Indices
from byzwire.common.component import settled
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.data.features import take, to_dense
from byzwire.common.errors import InputError
from byzwire.common.models.base import Scores
from byzwire.common.models.network import Network, class_scores
from byzwire.common.models.penalty import Penalty
from byzwire.common.models.saved import SavedModel
from byzwire.common.models.supervised import Measurement, RandomLoss, SupervisedTask
from byzwire.common.streams import permutation

_CHUNK_ROWS = 256
_CHUNK_VALUES = 1 << 25
_STATISTICS_ROWS = 4096


class NetworkTask(SupervisedTask):
    LOSS = RandomLoss

    def __init__(
        self, network: Network, data: Dataset, penalty: Penalty, shape: Sequence[int] | None
    ) -> None:
        self.dim = network.flat.numel()
        super().__init__(data, penalty, self.dim)
        self._network = network
        self._initial = network.flat.numpy().copy()
        self._shape = network.fitting_shape(data.layout.shape, shape) if data.layout else ()
        self._chunk_rows = max(4, min(_CHUNK_ROWS, _CHUNK_VALUES // max(1, data.width)))
        self._own = data.train or data.test
        self.least_batch = 2 if network.norms else 1
        if network.norms and not self._own:
            raise InputError(
                "data.test: the model has BatchNorm, whose statistics the server measures itself so that no "
                "worker can poison them; give the server some rows of its own"
            )
        if self._own:
            self._try_out(self._own)

    def _try_out(self, examples: Examples) -> None:
        """Refuse now, on the CPU, what would fail in every worker."""
        network = self._network
        network.use(())
        with network.seeded(0), torch.no_grad(), plugins.blaming(network.name, InputError):
            inputs, targets = self._batch(examples, np.resize(examples.rows, 2), torch.device("cpu"))
            outputs = network.module(inputs)
        with plugins.blaming(network.loss_name, InputError):
            if isinstance(outputs, Tensor) and class_scores(outputs).shape[1] < len(self.data.classes):
                raise ValueError(f"the module has too few outputs for {len(self.data.classes)} classes")
            if network.loss(outputs, targets).ndim:
                raise ValueError("the loss must be one number, the mean over the batch")

    def start(self, x: Floats) -> None:
        x[:] = self._initial

    def load(self, x: Floats, saved: SavedModel) -> None:
        self._network.load(saved)
        x[:] = self._network.flat.numpy()

    def warm_up(self, x: Floats) -> None:
        pass

    def tensors(self, x: Floats) -> Mapping[str, Array]:
        self._settle(x)
        return self._network.state()

    def evaluate(self, x: Floats) -> Scores:
        self._settle(x)
        return super().evaluate(x)

    def score(self, x: Floats, examples: Examples) -> tuple[float, float | None]:
        with torch.no_grad():
            return self._pass(examples, examples.rows, 0, True, None)

    def value(self, x: Floats, examples: Examples, rows: Indices, key: int) -> float:
        self._network.set(x)
        self._network.use()
        with torch.no_grad():
            return self._pass(examples, rows, key, True, None)[0]

    def measure(self, x: Floats, examples: Examples, rows: Indices, key: int, scored: bool) -> Measurement:
        if not scored:  # Else `evaluate` has settled the module.
            self._network.set(x)
            self._network.use()
        gradient = torch.zeros_like(self._network.flat)
        with torch.enable_grad():
            loss, accuracy = self._pass(examples, rows, key, scored, self._network.views(gradient))
        return gradient.cpu().numpy(), loss, accuracy

    def _pass(
        self, examples: Examples, rows: Indices, key: int, scored: bool, gradients: list[Tensor] | None
    ) -> tuple[float, float | None]:
        network, total, correct = self._network, 0.0, None
        with network.seeded(key), plugins.blaming(network.name):
            for part in self._chunks(rows):
                inputs, targets = self._batch(examples, part, network.device)
                outputs = network.module(inputs)
                loss = network.loss(outputs, targets) * (part.size / rows.size)
                if gradients is not None:
                    found = torch.autograd.grad(loss, network.parameters, allow_unused=True)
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
            return value.to(device, self._network.dtype if value.is_floating_point() else None)

        if self.data.layout:
            inputs = torch.from_numpy(to_dense(take(examples.features, rows), self.data.width))
            return placed(inputs).view(-1, *self._shape), placed(torch.from_numpy(examples.labels[rows]))
        inputs, targets = default_collate([examples.features[row] for row in rows.tolist()])
        return placed(inputs), placed(
            torch.from_numpy(examples.labels[rows]) if self.data.classes else targets
        )

    def _settle(self, x: Floats) -> None:
        """Put the module at x in evaluation mode, with statistics that suit x."""
        network = self._network
        network.set(x)
        if network.norms:
            examples, momenta = settled(self._own), [norm.momentum for norm in network.norms]
            rows = examples.rows[permutation(0, examples.rows.size)[:_STATISTICS_ROWS]]
            network.use(network.norms)
            with network.seeded(0), torch.no_grad(), plugins.blaming(network.name):
                for count, part in enumerate(self._chunks(rows), 1):
                    for norm in network.norms:
                        norm.momentum = 1 / count  # So the running statistics are plain means.
                    network.module(self._batch(examples, part, network.device)[0])
            for norm, momentum in zip(network.norms, momenta, strict=True):
                norm.momentum = momentum
        network.use(())
