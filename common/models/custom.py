"""The settings of a user's own models. Their code is loaded only when they are used."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar

from byzwire.common.components import FilePath, blaming, setting, user_code
from byzwire.common.data.dataset import Dataset
from byzwire.common.errors import InputError
from byzwire.common.models.base import Classifier, Model, Regularizer, Task
from byzwire.common.models.objective import ObjectiveTask, SyntheticTask, classifier_of, require_complete
from byzwire.common.models.saved import SavedModel
from byzwire.common.numerics import DType

if TYPE_CHECKING:
    from byzwire.common.models.torch_module import TorchModule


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
        if data.layout is None:
            raise InputError('data.train: a Dataset needs model.kind = "torch"')
        return ObjectiveTask(self.factory, objective, self.penalty, dtype, key, data)

    def classifier(self, saved: SavedModel, dtype: DType) -> Classifier:
        return classifier_of(self.factory, self.builder()(), saved)


class TorchModel(_UserModel):
    EVALUATIONS = 10
    LOCAL_RATES: ClassVar[Mapping[str, float]] = {"adamw": 0.001, "sgd": 0.1}
    SCALING_IN_METADATA = True

    kind: str = "torch"
    loss: FilePath | None = setting(None, "`loss(outputs, targets)`; else cross-entropy or mean square.")
    input_shape: list[int] | None = setting(None, "A row's shape; else the first that the module takes.")
    device: str = setting("cpu", "Such as `cuda:0`. It may differ between machines.")
    threads: int = setting(1, "Runs repeat bit for bit only with the same number.", ge=1, le=1024)

    @property
    def code(self) -> list[str]:
        return [self.factory, self.loss] if self.loss else [self.factory]

    def _module(self, dtype: DType, key: int) -> "TorchModule":
        if not find_spec("torch"):
            raise InputError('model.kind: "torch" needs PyTorch; install byzwire with its extra, [torch]')
        from byzwire.common.models.torch_module import TorchModule

        return TorchModule(self, dtype, key)

    def bind(self, data: Dataset | None, dtype: DType, honest: int, key: int) -> Task:
        assert data is not None
        module = self._module(dtype, key)
        from byzwire.common.models.torch_task import TorchTask

        if isinstance(self.init, str) and module.has_fixed_tensors:  # The workers need those too.
            module.load(SavedModel.read(self.init))
        return TorchTask(module, data, self.penalty, self.input_shape)

    def classifier(self, saved: SavedModel, dtype: DType) -> Classifier:
        module = self._module(dtype, 0)
        module.load(saved)
        shape = module.fitting_shape(saved.row_shape, self.input_shape)
        return lambda features: module.scores(features, shape, bool(saved.facts["classes"]))
