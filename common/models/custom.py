"""The settings of a user's own models. Their code is loaded only when they are used."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from byzwire.common.components import FilePath, blaming, setting, user_code
from byzwire.common.data import torch_dataset
from byzwire.common.data.dataset import Dataset
from byzwire.common.data.section import DataSection
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError
from byzwire.common.models.base import Classifier, Model, Regularizer, Task
from byzwire.common.models.objective import ObjectiveTask, SyntheticTask, classifier_of, require_complete
from byzwire.common.models.saved import SavedModel
from byzwire.common.numerics import DType

if TYPE_CHECKING:
    from byzwire.common.models.pytorch.module import TorchModule


class _UserModel(Model):
    factory: FilePath = setting(..., "The function or class that gives the model, as `file.py:name`.")
    options: dict[str, Any] = setting({}, "Keywords for the factory, in lower case.")
    regularizer: Regularizer = "none"

    @property
    def code(self) -> list[str]:
        return [self.factory]

    def builder(self) -> Callable[[], Any]:
        factory = user_code.load(self.factory)
        user_code.require_signature(self.factory, factory, (), self.options)

        def build() -> Any:
            with blaming(self.factory, InputError):
                return factory(**self.options)

        return build


class NumpyModel(_UserModel):
    DATA = "optional"

    kind: str = "numpy"

    def bind(self, data: Dataset | None, dtype: DType, honest: int, key: int) -> Task:
        objective = require_complete(self.factory, self.builder()())
        if data is None:
            return SyntheticTask(self.factory, objective, self.penalty, dtype, key, honest)
        return ObjectiveTask(self.factory, objective, self.penalty, dtype, key, data)

    def classifier(self, saved: SavedModel, dtype: DType, batch: int) -> Classifier:
        return classifier_of(self.factory, self.builder()(), saved.tensors["weight"])


class OnDevice(Model):
    """What the models that run on torch share."""

    device: str = setting("cpu", "Such as `cuda:0`. It may differ between machines.")
    threads: int = setting(1, "Runs repeat bit for bit only with the same number.", ge=1, le=1024)
    autocast: bool = setting(False, "Compute in bfloat16 where torch finds that safe. It may differ too.")


class TorchModel(OnDevice, _UserModel):
    EVALUATIONS = 10
    SCALING_IN_METADATA = True

    kind: str = "torch"
    regularizer: Regularizer = "none"
    loss: FilePath | None = setting(None, "`loss(outputs, targets)`; else cross-entropy or mean square.")
    collate: FilePath | None = setting(None, "`collate(items)`, which makes a batch of a Dataset's items.")
    input_shape: list[int] | None = setting(None, "A row's shape; else the first that the module takes.")

    @property
    def code(self) -> list[str]:
        return [reference for reference in (self.factory, self.loss, self.collate) if reference]

    def needs_width(self, path: str | None) -> bool:
        return path is not None and not user_code.split(path)

    def read(self, path: str, section: DataSection, dtype: DType, role: str) -> Source:
        if not user_code.split(path):
            return super().read(path, section, dtype, role)
        return torch_dataset.read(path, regression=section.regression, collates=bool(self.collate))

    def _module(self, dtype: DType, key: int) -> "TorchModule":
        if not find_spec("torch"):
            raise InputError('model.kind: "torch" needs PyTorch; install byzwire with its extra, [torch]')
        from byzwire.common.models.pytorch.device import Device
        from byzwire.common.models.pytorch.module import TorchModule

        device = Device(self.device, self.threads)
        return TorchModule(self.builder(), self.factory, device, dtype, key, self.autocast)

    def bind(self, data: Dataset | None, dtype: DType, honest: int, key: int) -> Task:
        assert data is not None
        module = self._module(dtype, key)
        from byzwire.common.models.pytorch.own_module import OwnModuleTask

        if isinstance(self.init, str) and module.has_fixed_tensors:  # The workers need those too.
            module.load(SavedModel.read(self.init))
        return OwnModuleTask(module, self, data)

    def classifier(self, saved: SavedModel, dtype: DType, batch: int) -> Classifier:
        module = self._module(dtype, 0)
        from byzwire.common.models.pytorch.fitted import fitted_to_rows

        module.load(saved)
        fitted = fitted_to_rows(module, self, saved.row_shape, len(saved.facts["classes"]))
        return lambda features: fitted.scores(features, batch)
