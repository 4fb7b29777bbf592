"""A user's own module, on the rows of a file or on the items of a Dataset."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from byzwire.common.components import blaming, user_code
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.data.features import Features, dense_chunks, to_dense, values_of
from byzwire.common.data.torch_dataset import target_key
from byzwire.common.errors import InputError, UnscaledRowsError
from byzwire.common.models.pytorch import calls
from byzwire.common.models.pytorch.calls import Call, Reshaped
from byzwire.common.models.pytorch.criterion import Criterion, loaded_loss
from byzwire.common.models.pytorch.module import TorchModule, cast_floats
from byzwire.common.models.pytorch.outputs import main_output, own_loss
from byzwire.common.models.pytorch.task import Forward, TorchTask
from byzwire.common.numerics import Floats, Indices

if TYPE_CHECKING:
    from byzwire.common.models.custom import TorchModel

_NO_TARGET = (
    "the items must be (input, target) pairs, or dicts with a `label`; for others, give model.collate"
)


def _trial_rows(classes: int) -> int:
    """Not as many as the classes, lest a loss take the one axis for the other."""
    return 3 if classes == 2 else 2


class Fitted:
    """A module with the first of `ways` to call it that works on a trial batch, and its loss."""

    def __init__(
        self,
        model: TorchModule,
        settings: "TorchModel",
        ways: Iterable[Call],
        batch: tuple[Any, Any],
        classes: int,
        regression: bool,
    ) -> None:
        self._model, self._classes, self._regression = model, classes, regression
        self._loss_name, self._loss = settings.loss or model.name, None
        if settings.loss:
            found = user_code.load(settings.loss)
            with blaming(settings.loss, InputError):
                self._loss = loaded_loss(found)
        if isinstance(self._loss, nn.Module):
            cast_floats(self._loss.cpu(), model.dtype)
            model.companions.append(self._loss)
        model.use(())
        with model.device.seeded(0), torch.enable_grad():
            self._fit(list(ways), *batch)
        model.reset_buffers()

    def _fit(self, ways: list[Call], inputs: Any, targets: Any) -> None:
        model, refusals, loss_faults = self._model, dict[object, InputError](), []
        # One that was built in bfloat16 may cast its inputs so, though its weights are now of full precision.
        for autocast in dict.fromkeys([model.autocast, model.autocast or model.half]):
            for call in ways:
                model.autocast, self.call = autocast, call
                try:
                    with blaming(model.name, InputError):
                        outputs = self.outputs(inputs, targets)
                except InputError as error:
                    refusals.setdefault(getattr(self.call, "shape", None), error)
                    continue
                try:
                    with blaming(self._loss_name, InputError):
                        if self._accepts(outputs, targets):
                            return
                except InputError as error:
                    loss_faults.append(error)
        if loss_faults or None in refusals:
            raise (loss_faults or [refusals[None]])[0]
        problems = "; ".join(f"as {shape}, {error}" for shape, error in refusals.items())
        raise InputError(f"the module cannot take this data's rows ({problems}); see model.input_shape")

    def _accepts(self, outputs: Any, targets: Any) -> bool:
        self._criterion: Criterion | None = None
        self._takes_own_loss = bool(self.call.target_name) or (targets is None and not self._loss)
        if self._takes_own_loss and own_loss(outputs) is None:
            if self.call.target_name:
                return False
            raise ValueError(_NO_TARGET)
        if not self._takes_own_loss or (self._classes and main_output(outputs) is not None):
            self._criterion = Criterion(self._loss, outputs, targets, self._classes, self._regression)
        return True

    def outputs(self, inputs: Any, targets: Any) -> Any:
        with self._model.autocasting():
            outputs = self.call(self._model.module, inputs, targets)
        is_half = isinstance(outputs, Tensor) and outputs.is_floating_point() and outputs.element_size() < 4
        return outputs.to(self._model.dtype) if is_half else outputs

    def forward(self, inputs: Any, targets: Any) -> Forward:
        outputs, criterion = self.outputs(inputs, targets), self._criterion
        loss = criterion(outputs, targets) if criterion and not self._takes_own_loss else own_loss(outputs)
        assert loss is not None
        if not (criterion and self._classes and isinstance(targets, Tensor)):
            return Forward(loss)
        with torch.no_grad():
            return Forward(loss, targets, criterion.scores(outputs))

    def scores(self, features: Features, batch: int) -> Floats:
        """For rows of a file."""
        model, parts = self._model, []
        assert self._criterion
        model.open()
        model.use(())
        with model.device.seeded(0), torch.no_grad(), blaming(model.name):
            for chunk in dense_chunks(features, batch):
                inputs = model.placed(torch.from_numpy(np.array(chunk)))
                if (scores := self._criterion.scores(self.outputs(inputs, None))) is None:
                    raise TypeError("to predict, `forward` must give a tensor, or a dict with `logits`")
                parts.append(scores.cpu())
        return torch.cat(parts).numpy()


def fitted_to_rows(
    model: TorchModule, settings: "TorchModel", shape: tuple[int, ...], classes: int
) -> Fitted:
    count = _trial_rows(classes)
    zeros = torch.zeros(count, int(np.prod(shape)), dtype=model.dtype)
    targets = torch.zeros(count, dtype=torch.int64 if classes else model.dtype)
    return Fitted(
        model, settings, calls.for_rows(shape, settings.input_shape), (zeros, targets), classes, True
    )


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
        if data.layout:
            self._fitted = fitted_to_rows(model, settings, data.layout.shape, len(data.classes))
            self._require_plain_ids(data.layout.width)
        elif self.held:
            self._fitted = self._fitted_to_items(settings, self.held)
        if self.held:
            self._try_out(self.held)
        if model.norms and not self.held:
            raise InputError(
                "data.test: the model has BatchNorm, whose statistics the server measures itself so that no "
                "worker can poison them; give the server some rows of its own"
            )

    @property
    def local_rates(self) -> Mapping[str, float]:
        return {"adamw": 0.001, "sgd": 0.1}

    def _fitted_to_items(self, settings: "TorchModel", examples: Examples) -> Fitted:
        model, data = self.model, self.data
        with model.device.seeded(0), blaming(settings.collate or model.name, InputError):
            collated = self._collated(examples, np.resize(examples.rows, _trial_rows(len(data.classes))))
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
        if self.data.scaling:
            raise UnscaledRowsError(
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
        dataset = examples.features
        own: Callable[[list[Any]], Any] | None = self._own_collate or getattr(dataset, "collate_fn", None)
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
