"""A torch module on its data: gradients, scores and saved tensors. A subclass turns rows into a loss.

Running statistics, such as BatchNorm's, never travel. Whoever evaluates or saves the model measures them
afresh on data of its own, so no worker can poison them.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle, islice
from typing import NamedTuple

import torch
from torch import Tensor, nn

from byzwire.common.components import blaming
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.models.base import Loss
from byzwire.common.models.penalty import Penalty
from byzwire.common.models.pytorch.module import TorchModule
from byzwire.common.models.saved import SavedModel
from byzwire.common.models.supervised import Measurement, SupervisedLoss, SupervisedTask
from byzwire.common.numerics import Array, Floats, Indices, ParameterSpec, permutation
from byzwire.common.storage.results import Scores, Summary
from byzwire.common.wire.broadcasts import point_id

_PART_ROWS = 256
_PART_VALUES = 1 << 25
_STATISTICS_ROWS = 4096
_PASSES_TO_SETTLE = 100  # For a moving average whose rate is not known.
_LIBRARY_BYTES = 400 * 10**6


class Forward(NamedTuple):
    loss: Tensor  # The mean over the rows.
    targets: Tensor | None = None
    scores: Tensor | None = None  # For each row and class, if the targets are classes.


class Group(NamedTuple):
    """A range of x, and how AdamW treats it."""

    part: slice
    gain: float = 1.0  # Multiplies the rate.
    damping: float = 0.0  # Adds so many times the range's root mean square gradient to `eps`.


class Pass(NamedTuple):
    loss: float
    targets: Indices | None
    predicted: Indices | None

    @property
    def accuracy(self) -> float | None:
        return None if self.predicted is None else float((self.predicted == self.targets).mean())


class TorchTask(SupervisedTask):
    tracks_gradient = False
    concludes_with_gradient = True

    def __init__(self, model: TorchModule, data: Dataset, penalty: Penalty, origin: str = "") -> None:
        shapes = {name: tuple(parameter.shape) for name, parameter in model.trained.items()}
        self.parameters = ParameterSpec(shapes, model.flat.numpy().dtype, origin=origin)
        super().__init__(data, penalty, self.dim)
        self.model = model
        self.held = data.train or data.validation or data.test  # Some rows that this process has.
        self.averaging: list[nn.Module] = []  # The parts, BatchNorm aside, that keep running statistics.
        self.least_batch = 2 if model.norms else 1
        self._initial = model.flat.numpy().copy()
        self._row_values, self._row_bytes = max(1, data.width), 0.0
        self._latest_pass: tuple[int, Pass] | None = None

    @abstractmethod
    def forward(self, examples: Examples, rows: Indices) -> Forward: ...

    def parts(self, examples: Examples, rows: Indices, most: int) -> Iterable[Indices]:
        """Long batches go in even parts, each of which samples all of the rows' range."""
        count = min(-(-rows.size // most), max(1, rows.size // self.least_batch))
        return (rows[first::count] for first in range(count))

    def groups(self, lr: float) -> list[Group]:
        """They cover x, and hold for the latest backward pass. `lr` is the rate before its schedule."""
        return [Group(slice(None))]

    @contextmanager
    def sizing(self, rows: int) -> Iterator[None]:
        """Note what a forward pass on so many rows keeps for its backward pass."""
        own = {tensor.untyped_storage().data_ptr() for tensor in self.model.module.parameters()}
        kept: dict[int, int] = {}
        largest = 0

        def note(tensor: Tensor) -> Tensor:
            nonlocal largest
            if tensor.layout == torch.strided and (place := tensor.untyped_storage().data_ptr()) not in own:
                kept[place], largest = tensor.nbytes, max(largest, tensor.numel())
            return tensor.detach()

        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            yield
        # The largest is there again as an output, and twice as a gradient.
        self._row_bytes = (sum(kept.values()) + 3 * max(kept.values(), default=0)) / rows
        self._row_values = max(self._row_values, largest // rows)

    @property
    def _part_rows(self) -> int:
        return max(min(4, self.batch or 4), min(_PART_ROWS, _PART_VALUES // self._row_values))

    @property
    def _scored_rows(self) -> int:
        return min(self.batch or _PART_ROWS, self._part_rows)

    @property
    def held_bytes(self) -> int:
        return self.model.bytes + self._initial.nbytes + _LIBRARY_BYTES

    @property
    def step_bytes(self) -> int:
        return round(self._row_bytes * self._scored_rows) if self.model.device.is_cpu else 0

    def loss_on(self, examples: Examples) -> Loss:
        return TorchLoss(self, examples)

    def start(self, x: Floats) -> None:
        x[:] = self._initial

    def load(self, x: Floats, saved: SavedModel) -> None:
        self.model.load(saved)
        x[:] = self.model.flat.cpu().numpy()

    def warm_up(self, x: Floats) -> None:
        pass

    def tensors(self, x: Floats) -> Mapping[str, Array]:
        self._settle(x)
        return self.model.state()

    def evaluate(self, x: Floats) -> Scores:
        self._settle(x)
        return super().evaluate(x)

    def conclude(self, x: Floats) -> Summary:
        figures = super().conclude(x)
        if self.concludes_with_gradient and not self.tracks_gradient and not self.data.private:
            self._settle(x)
            norm = self.objective(x, with_gradient=True).grad_norm_sq
            figures["grad_norm_sq"] = norm if norm is not None and math.isfinite(norm) else None
        return figures

    def score(self, x: Floats, examples: Examples) -> tuple[float, float | None]:
        with torch.no_grad():
            found = self._pass(examples, examples.rows, 0, self._scored_rows)
        if examples is self.recall_set:
            self._latest_pass = point_id(x.data), found
        return found.loss, found.accuracy

    def predictions(self, x: Floats, examples: Examples) -> tuple[Indices, Indices] | None:
        if not self._latest_pass or self._latest_pass[0] != point_id(x.data):
            self._settle(x)
            self.score(x, examples)
        assert self._latest_pass
        _, targets, predicted = self._latest_pass[1]
        return None if targets is None or predicted is None else (targets, predicted)

    def value(self, x: Floats, examples: Examples, rows: Indices, key: int) -> float:
        self.model.set(x)
        self.model.use()
        with torch.no_grad():
            return self._pass(examples, rows, key, self._part_rows).loss

    def measure(self, x: Floats, examples: Examples, rows: Indices, key: int, scored: bool) -> Measurement:
        if not scored:  # Else `evaluate` has settled the module.
            self.model.set(x)
            self.model.use()
        gradient = self.model.new_gradient()
        with torch.enable_grad():
            found = self._pass(examples, rows, key, self._scored_rows if scored else self._part_rows, scored)
        self.model.drop_gradient()
        return gradient.cpu().numpy(), found.loss, found.accuracy

    def backward(self, examples: Examples, rows: Indices, key: int) -> float:
        """Add to the module's gradient, and return the loss."""
        with torch.enable_grad():
            return self._pass(examples, rows, key, self._part_rows, scored=False).loss

    def _pass(self, examples: Examples, rows: Indices, key: int, most: int, scored: bool = True) -> Pass:
        total, targets, predicted = 0.0, [], []
        with self.model.device.seeded(key), blaming(self.model.name):
            for part in self.parts(examples, rows, most):
                found = self.forward(examples, part)
                loss = found.loss * (part.size / rows.size)
                if torch.is_grad_enabled():
                    torch.autograd.backward(loss)
                total += loss.item()
                if scored and found.scores is not None and found.targets is not None:
                    targets.append(found.targets.reshape(-1).long())
                    predicted.append(found.scores.argmax(1))
        if not predicted:
            return Pass(total, None, None)
        return Pass(total, torch.cat(targets).cpu().numpy(), torch.cat(predicted).cpu().numpy())

    def _settle(self, x: Floats) -> None:
        """Put the module at x in evaluation mode, with statistics that suit x."""
        model = self.model
        model.set(x)
        if (model.norms or self.averaging) and (examples := self.held):
            momenta = [norm.momentum for norm in model.norms]
            rows = examples.rows[permutation(0, examples.rows.size)[:_STATISTICS_ROWS]]
            parts = list(self.parts(examples, rows, self._scored_rows))
            passes = max(len(parts), _PASSES_TO_SETTLE if self.averaging else 0)
            model.use([*model.norms, *self.averaging])
            with model.device.seeded(0), torch.no_grad(), blaming(model.name):
                for count, part in enumerate(islice(cycle(parts), passes), 1):
                    for norm in model.norms:
                        norm.momentum = 1 / count  # So the running statistics are plain means.
                    self.forward(examples, part)
            for norm, momentum in zip(model.norms, momenta, strict=True):
                norm.momentum = momentum
        model.use(())


class TorchLoss(SupervisedLoss):
    """It can also be trained in place, on the module's own device."""

    def __init__(self, task: TorchTask, examples: Examples) -> None:
        super().__init__(task, examples)
        self.task, self.trains_in_place = task, not task.penalty.strength

    def backward(self, batch: int, key: int) -> float:
        places, rows = self._draw(batch, key, 1), self._examples.rows
        return self.task.backward(self._examples, rows if places is None else rows[places], key)
