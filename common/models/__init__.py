"""Models. Each is a flat vector of parameters, and a loss over it for each worker."""

from byzwire.common.components import Registry
from byzwire.common.models.base import Model
from byzwire.common.models.custom import NumpyModel, TorchModel
from byzwire.common.models.external import External
from byzwire.common.models.huggingface.settings import HuggingFace
from byzwire.common.models.linear import Linear, Logistic, Softmax
from byzwire.common.models.quadratic import Quadratic

MODELS: Registry[Model] = Registry(
    "model",
    Linear,
    Logistic,
    Softmax,
    Quadratic,
    TorchModel,
    NumpyModel,
    HuggingFace,
    External,
    default="linear",
)
