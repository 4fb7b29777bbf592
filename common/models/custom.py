"""The settings of a user's own models. Their code is loaded only when they are used."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pydantic import Field

from byzwire.common import plugins
from byzwire.common.arrays import DType
from byzwire.common.component import FilePath, settled
from byzwire.common.data.dataset import Dataset
from byzwire.common.errors import InputError
from byzwire.common.models.base import Classifier, Model, Regularizer, Task
from byzwire.common.models.objective import ObjectiveTask, SyntheticTask, classifier_of, require_complete
from byzwire.common.models.saved import SavedModel

if TYPE_CHECKING:
    from byzwire.common.models.network import Network


class _UserModel(Model):
    factory: FilePath
    options: dict[str, Any] = Field(default_factory=dict)
    regularizer: Regularizer = "none"

    @property
    def code(self) -> list[str]:
        return [self.factory]

    def builder(self) -> Callable[[], Any]:
        factory = plugins.load(self.factory)
        plugins.require_signature(self.factory, factory, "", self.options)

        def build() -> Any:
            with plugins.blaming(self.factory, InputError):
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
    SCALING_IN_METADATA = True

    kind: str = "torch"
    loss: FilePath | None = None
    input_shape: list[int] | None = None
    device: str = "cpu"
    threads: int = Field(default=1, ge=1, le=1024)

    @property
    def code(self) -> list[str]:
        return [self.factory, self.loss] if self.loss else [self.factory]

    def _network(self, dtype: DType, key: int) -> "Network":
        if not find_spec("torch"):
            raise InputError('model.kind: "torch" needs PyTorch; install byzwire with its extra, [torch]')
        from byzwire.common.models.network import Network

        return Network(self.factory, self.builder(), self.loss, dtype, key, self.device, self.threads)

    def bind(self, data: Dataset | None, dtype: DType, honest: int, key: int) -> Task:
        network = self._network(dtype, key)
        from byzwire.common.models.network_task import NetworkTask

        if isinstance(self.init, str) and network.has_fixed_tensors:  # The workers need those too.
            network.load(SavedModel.read(self.init))
        return NetworkTask(network, settled(data), self.penalty, self.input_shape)

    def classifier(self, saved: SavedModel, dtype: DType) -> Classifier:
        network = self._network(dtype, 0)
        network.load(saved)
        shape = network.fitting_shape(settled(saved.layout).shape, self.input_shape)
        return lambda features: network.scores(features, shape, bool(saved.facts["classes"]))
