"""A model that the sites train in loops of their own. The server knows only its tensors."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import numpy as np

from byzwire.common.components import FilePath, setting
from byzwire.common.data.dataset import Dataset
from byzwire.common.errors import InputError
from byzwire.common.models.base import Loss, Model, Task
from byzwire.common.models.saved import BFLOAT16, SavedModel
from byzwire.common.numerics import Array, DType, Floats, Indices, ParameterSpec
from byzwire.common.storage.results import Scores
from byzwire.proto.byzwire_pb2 import Description

_STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance", "._u", "._v", "weight_u")
_SAMPLE = 8


def is_floating(array: Array) -> bool:
    return array.dtype.kind == "f" or array.dtype == BFLOAT16


def statistics_among(names: Collection[str]) -> set[str]:
    """Those of BatchNorm and of spectral normalisation. Without its `weight_u`, a `weight_v` is trained."""
    found = {name for name in names if name.removesuffix(":0").endswith(_STATISTICS)}
    return found | {name for name in names if name.endswith("weight_v") and name[:-1] + "u" in found}


def sample_of(values: Any) -> list[float]:
    """Of an array or a flat tensor. By them two ends can tell that one which never travels is the same."""
    return [
        float(value) for value in getattr(values, "flat", values)[:: math.prod(values.shape) // _SAMPLE + 1]
    ]


def _are_numbered(names: Mapping[str, Array]) -> bool:
    return len({re.sub(r"\d+", "#", name, count=1) for name in names}) == 1


def _statistics_of(tensors: Mapping[str, Array]) -> frozenset[str]:
    """By name. In a bare list of a module's tensors, BatchNorm's are the two before its integer counter."""
    found, names = statistics_among(tensors), list(tensors)
    for three in zip(names, names[1:], names[2:], strict=False) if _are_numbered(tensors) else ():
        mean, variance, counter = (tensors[name] for name in three)
        if counter.shape == () and not is_floating(counter) and mean.shape == variance.shape == (mean.size,):
            found |= {*three[:2]}
    return frozenset(name for name in found if is_floating(tensors[name]))


def description_of(parameters: ParameterSpec, *, ordered: bool) -> Description:
    description = Description(ordered=ordered)
    for name, shape in parameters.shapes.items():
        description.tensors.add(name=name, shape=shape, statistic=name in parameters.statistics)
    return description


class OwnLoss(Loss):
    """byzwire never sees a site's data, nor computes its gradients."""

    def gradient_on(self, x: Floats, places: Indices | None, key: int) -> Floats:
        raise NotImplementedError

    def value_on(self, x: Floats, places: Indices | None, key: int) -> float:
        raise NotImplementedError

    def flipped(self) -> Loss:
        raise InputError("attack: byzwire never sees this site's labels; flip them in your own loop")


class ExternalTask(Task):
    """Of `tensors`, those of floating point are shared. `ordered`: their order is the model's own."""

    def __init__(self, tensors: Mapping[str, Array], dtype: DType, *, ordered: bool) -> None:
        self._first = {name: array for name, array in tensors.items() if is_floating(array)}
        self._dtypes = {name: array.dtype for name, array in self._first.items()}
        shapes = {name: array.shape for name, array in self._first.items()}
        self.parameters = ParameterSpec(shapes, dtype, _statistics_of(tensors))
        if not self.parameters.trained:
            raise InputError("model: it has no tensor of floating point to train")
        self.score: Callable[[Floats], Scores] = lambda _: Scores()
        self.description = description_of(self.parameters, ordered=ordered)

    def start(self, x: Floats) -> None:
        """Only once, since it then lets go of the first tensors."""
        for name, view in self.parameters.views(x).items():
            view[...] = self._first.pop(name)
            if not np.isfinite(view).all():
                raise InputError(f"model: `{name}` holds NaN or Inf; if it is a mask, leave it out")

    def loss(self, worker: int | None) -> Loss:
        return OwnLoss()

    def evaluate(self, x: Floats) -> Scores:
        return self.score(x)

    def tensors(self, x: Floats) -> Mapping[str, Array]:
        """Each in the type that it came in, and so as the sites hold it."""
        views = self.parameters.views(x)
        return {name: views[name].astype(dtype, copy=False) for name, dtype in self._dtypes.items()}


class External(Model):
    DATA = "none"
    EXTERNAL = TAKES_SITES = True

    kind: str = "external"
    regularizer: Literal["none"] = "none"
    init: FilePath | None = setting(None, "A safetensors file, whose tensors are what is shared.")

    @classmethod
    def defaults(cls, table: Mapping[str, Any]) -> dict[str, Any]:
        return {"method": {"name": "byz-diloco"}}

    def bind(self, data: Dataset | None, dtype: DType, honest: int, key: int) -> Task:
        if self.init is None:
            raise InputError(
                "model.init: name a safetensors file of the tensors to share, or use byzwire.serve"
            )
        try:
            tensors = SavedModel.read(self.init).tensors
        except InputError as error:
            raise InputError(f"model.init: {error}") from None
        names = sorted(tensors, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))
        return ExternalTask({name: tensors[name] for name in names}, dtype, ordered=_are_numbered(tensors))
