"""A user's module, with the way to call it and its loss, as a trial batch has settled them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from byzwire.common.components import blaming, user_code
from byzwire.common.data.features import Features, dense_chunks
from byzwire.common.errors import InputError
from byzwire.common.models.pytorch import calls
from byzwire.common.models.pytorch.calls import Call
from byzwire.common.models.pytorch.criterion import Criterion, loaded_loss
from byzwire.common.models.pytorch.module import TorchModule, cast_floats
from byzwire.common.models.pytorch.outputs import main_output, own_loss
from byzwire.common.models.pytorch.task import Forward
from byzwire.common.numerics import Floats

if TYPE_CHECKING:
    from byzwire.common.models.custom import TorchModel

_NO_TARGET = (
    "the items must be (input, target) pairs, or dicts with a `label`; for others, give model.collate"
)


def trial_rows(classes: int) -> int:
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
            hint = " (the last member of an item is its target)" if isinstance(inputs, list) else ""
            raise loss_faults[0] if loss_faults else InputError(f"{refusals[None]}{hint}")
        problems = "; ".join(f"as {shape}, {error}" for shape, error in refusals.items())
        raise InputError(f"the module cannot take this data's rows ({problems}); see model.input_shape")

    def _accepts(self, outputs: Any, targets: Any) -> bool:
        self.criterion: Criterion | None = None
        self._takes_own_loss = bool(self.call.target_name) or (targets is None and not self._loss)
        if self._takes_own_loss and own_loss(outputs) is None:
            if self.call.target_name:
                return False
            raise ValueError(_NO_TARGET)
        if not self._takes_own_loss or (self._classes and main_output(outputs) is not None):
            self.criterion = Criterion(self._loss, outputs, targets, self._classes, self._regression)
        return True

    def outputs(self, inputs: Any, targets: Any) -> Any:
        with self._model.autocasting():
            outputs = self.call(self._model.module, inputs, targets)
        is_half = isinstance(outputs, Tensor) and outputs.is_floating_point() and outputs.element_size() < 4
        return outputs.to(self._model.dtype) if is_half else outputs

    def forward(self, inputs: Any, targets: Any) -> Forward:
        outputs, criterion = self.outputs(inputs, targets), self.criterion
        loss = criterion(outputs, targets) if criterion and not self._takes_own_loss else own_loss(outputs)
        assert loss is not None
        if not (criterion and self._classes and isinstance(targets, Tensor)):
            return Forward(loss)
        with torch.no_grad():
            return Forward(loss, targets, criterion.scores(outputs))

    def scores(self, features: Features, batch: int) -> Floats:
        """For rows of a file."""
        model, parts = self._model, []
        assert self.criterion
        model.open()
        model.use(())
        with model.device.seeded(0), torch.no_grad(), blaming(model.name):
            for chunk in dense_chunks(features, batch):
                inputs = model.placed(torch.from_numpy(np.array(chunk)))
                if (scores := self.criterion.scores(self.outputs(inputs, None))) is None:
                    raise TypeError("to predict, `forward` must give a tensor, or a dict with `logits`")
                parts.append(scores.cpu())
        return torch.cat(parts).numpy()


def fitted_to_rows(
    model: TorchModule, settings: "TorchModel", shape: tuple[int, ...], classes: int
) -> Fitted:
    count = trial_rows(classes)
    zeros = torch.zeros(count, int(np.prod(shape)), dtype=model.dtype)
    targets = torch.zeros(count, dtype=torch.int64 if classes else model.dtype)
    return Fitted(
        model, settings, calls.for_rows(shape, settings.input_shape), (zeros, targets), classes, True
    )
