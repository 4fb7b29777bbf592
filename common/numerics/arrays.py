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
    """The tensors that are trained. They lie end to end in one vector, x."""

    shapes: Mapping[str, tuple[int, ...]]
    dtype: DType

    @cached_property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def views(self, x: Floats) -> dict[str, Floats]:
        """The tensors by name, in the memory of `x`."""
        parts = np.split(x, np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1])
        return {name: part.reshape(self.shapes[name]) for name, part in zip(self.shapes, parts, strict=True)}
