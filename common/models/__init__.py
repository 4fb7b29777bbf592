"""Models. Each is a flat vector of parameters, and a loss over it for each worker."""

from byzwire.common.component import Table
from byzwire.common.models.base import Model
from byzwire.common.models.linear import Logistic, Softmax
from byzwire.common.models.quadratic import Quadratic

MODELS: Table[Model] = Table("model", Logistic, Softmax, Quadratic, default="logistic")
