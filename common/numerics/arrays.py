"""Names for the array types, and what the rounds know of a model's arrays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]
Buffer = bytes | memoryview
DType = np.dtype[np.floating[Any]]


@dataclass(frozen=True)
class ParameterSpec:
    """The tensors that are shared. They lie end to end in one vector, x, with any `statistics` last."""

    shapes: Mapping[str, tuple[int, ...]]
    dtype: DType
    statistics: frozenset[str] = frozenset()  # Those that are measured and not trained, as BatchNorm's are.
    origin: str = ""  # A digest of the pretrained model that they belong to, if any.

    @cached_property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @cached_property
    def sizes(self) -> list[int]:
        """Those of the tensors that are trained."""
        return [math.prod(shape) for name, shape in self.shapes.items() if name not in self.statistics]

    @cached_property
    def trained(self) -> int:
        return sum(self.sizes)

    def views(self, x: Floats) -> dict[str, Floats]:
        """The tensors by name, in the memory of `x`."""
        names = sorted(self.shapes, key=self.statistics.__contains__)
        parts = np.split(x, np.cumsum([math.prod(self.shapes[name]) for name in names])[:-1])
        return {name: part.reshape(self.shapes[name]) for name, part in zip(names, parts, strict=True)}
