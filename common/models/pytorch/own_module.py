"""A user's own module, on the rows of a file or on the items of a Dataset."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import default_collate

from byzwire.common.components import blaming, user_code
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.data.features import to_dense, values_of
from byzwire.common.data.torch_dataset import target_key
from byzwire.common.errors import InputError, ReloadError
from byzwire.common.models.pytorch import calls
from byzwire.common.models.pytorch.calls import Reshaped
from byzwire.common.models.pytorch.criterion import TooFewOutputsError
from byzwire.common.models.pytorch.fitted import Fitted, fitted_to_rows, trial_rows
from byzwire.common.models.pytorch.module import TorchModule
from byzwire.common.models.pytorch.task import Forward, TorchTask
from byzwire.common.numerics import Indices

if TYPE_CHECKING:
    from byzwire.common.models.custom import TorchModel


def _collate(items: list[Any]) -> Any:
    """torch's own would turn a dict's list of numbers into a list of columns."""

    def as_tensor(value: Any) -> Any:
        is_numbers = isinstance(value, list) and np.asarray(value[:1]).dtype.kind in "biuf"
        return torch.tensor(value) if is_numbers else value

    if isinstance(items[0], Mapping):
        items = [{name: as_tensor(value) for name, value in item.items()} for item in items]
    try:
        return default_collate(items)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"the items cannot be stacked ({error}); give model.collate, or pad them") from None


class OwnModuleTask(TorchTask):
    def __init__(self, model: TorchModule, settings: "TorchModel", data: Dataset) -> None:
        super().__init__(model, data, settings.penalty)
        self._own_collate = user_code.load(settings.collate) if settings.collate else None
        if data.layout and settings.collate:
            raise InputError("model.collate: it is for a Dataset; the rows of a file need none")
        try:
            if data.layout:
                self._fitted = fitted_to_rows(model, settings, data.layout.shape, len(data.classes))
                self._require_plain_ids(data.layout.width)
            elif self.held:
                self._fitted = self._fitted_to_items(settings, self.held)
        except InputError as error:
            if isinstance(cause := error.__cause__, TooFewOutputsError):
                self._reload_if_no_classes(is_single=cause.is_single and bool(settings.loss))
            raise
        if self.held:
            self._keep_the_labels_meaning()
            self._try_out(self.held)
        if model.norms and not self.held:
            raise InputError(
                "data.test: the model has BatchNorm, whose statistics the server measures itself so that no "
                "worker can poison them; give the server some rows of its own"
            )

    @property
    def local_rates(self) -> Mapping[str, float]:
        return {"adamw": 0.001, "sgd": 0.1}

    @property
    def _open_numbers(self) -> list[float]:
        """The labels, if they are numbers that only byzwire has taken for classes."""
        numbers = [label for label in self.data.classes if isinstance(label, float)]
        return numbers if "classes" in self.data.inferred else []

    def _reload_if_no_classes(self, *, is_single: bool) -> None:
        """One output and a loss of the user's is regression. A Dataset's negative label is one to ignore."""
        if (numbers := self._open_numbers) and (is_single or (not self.data.layout and min(numbers) < 0)):
            raise ReloadError(regression=True)

    def _keep_the_labels_meaning(self) -> None:
        """Numbering the classes from 0 must not change what the user's loss, or an output's place, means."""
        numbers, criterion = self._open_numbers, self._fitted.criterion
        if not criterion or numbers == list(range(len(numbers))):
            return
        if criterion.takes_numbers:
            raise ReloadError(regression=True)
        are_places = all(label.is_integer() and 0 <= label < criterion.width for label in numbers)
        if are_places and not self.data.layout and not self._collate_of(self.own_examples(None)):
            raise ReloadError(classes=int(max(numbers)) + 1)

    def _collate_of(self, examples: Examples) -> Callable[[list[Any]], Any] | None:
        return self._own_collate or getattr(examples.features, "collate_fn", None)

    def _fitted_to_items(self, settings: "TorchModel", examples: Examples) -> Fitted:
        model, data = self.model, self.data
        with model.device.seeded(0), blaming(settings.collate or model.name, InputError):
            collated = self._collated(examples, np.resize(examples.rows, trial_rows(len(data.classes))))
            batch = self._split(collated)
        named, may_take = isinstance(collated, Mapping), batch[1] is not None and not settings.loss
        ways = calls.for_items(model.module, batch[0], named_targets=named, may_take_targets=may_take)
        return Fitted(model, settings, ways, batch, len(data.classes), data.regression)

    def _require_plain_ids(self, width: int) -> None:
        model, call = self.model, self._fitted.call
        assert isinstance(call, Reshaped)
        with model.device.seeded(0), model.autocasting(), blaming(model.name, InputError):
            if not calls.reads_ids(model.module, call, torch.zeros(2, width, dtype=model.dtype)):
                return
        if self.data.scaling and "standardize" in self.data.inferred:
            raise ReloadError(standardize=False)
        if self.data.scaling:
            raise InputError(
                "data.standardize: the module takes its inputs as integers, which scaling would change; "
                "set it to false"
            )
        values = values_of(self.held.features) if self.held else np.zeros(1)
        if call.ids and (values % 1).any():
            raise InputError(f"{model.title} takes integers, and the data holds other numbers")
        if values.max(initial=0) >= 2 ** (np.finfo(values.dtype).nmant + 1):
            raise InputError('precision: ids of this size need "float64"')

    def _try_out(self, examples: Examples) -> None:
        """Refuse now, on the CPU, what would fail in every worker."""
        model, rows = self.model, np.resize(examples.rows, 2)
        if self.data.layout:  # So that an id which is too large shows.
            rows[0] = int(to_dense(examples.features.max(axis=1)).argmax())
        with model.device.seeded(0), blaming(model.name, InputError):
            model.use(())
            with self.sizing(rows.size):
                self.forward(examples, rows)
            model.use([part for part in model.module.modules() if part not in model.norms])
            with torch.no_grad():
                self.forward(examples, rows)
        self.averaging = model.changed_parts()
        model.reset_buffers()

    def forward(self, examples: Examples, rows: Indices) -> Forward:
        if self.data.layout:
            batch = [torch.from_numpy(a) for a in (to_dense(examples.features[rows]), examples.labels[rows])]
            return self._fitted.forward(*self.model.placed(batch))
        return self._fitted.forward(*self._split(self._collated(examples, rows)))

    def _collated(self, examples: Examples, rows: Indices) -> Any:
        dataset, own = examples.features, self._collate_of(examples)
        items = [dataset[row] for row in rows.tolist()]
        if self.data.classes:
            labels = examples.labels[rows].tolist()
            items = [
                self._labelled(item, label, bool(own)) for item, label in zip(items, labels, strict=True)
            ]
        return (own or _collate)(items)

    def _labelled(self, item: Any, label: int, as_written: bool) -> Any:
        """With that class, which an attacker may have changed. A user's `collate` gets the data's label."""
        key, target = target_key(item), label
        if as_written:
            written = np.asarray(item[key]).item()
            if written == self.data.classes[label]:
                return item
            target = type(written)(self.data.classes[label])
            target = [target] if isinstance(item[key], list) else item[key] * 0 + target  # type: ignore[assignment]
        if isinstance(item, Mapping):
            return {**item, key: target}
        return item._make([*item[:-1], target]) if hasattr(item, "_make") else (*item[:-1], target)

    def _split(self, batch: Any) -> tuple[Any, Any]:
        """The inputs, and the targets if it has any."""
        batch = self.model.placed(batch)
        if (key := target_key(batch)) is None:
            return batch, None
        if isinstance(batch, Mapping):
            return {name: value for name, value in batch.items() if name != key}, batch[key]
        return batch[0] if len(batch) == 2 else list(batch[:-1]), batch[-1]
