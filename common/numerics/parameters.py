"""What the rounds know of a model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from byzwire.common.numerics.arrays import DType, Floats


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
