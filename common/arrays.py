"""Names for the array types, and the base of everything whose state is named arrays."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]
Buffer = bytes | memoryview
DType = np.dtype[np.floating[Any]]


class Stateful:
    """Keeps all that changes during a run in the array attributes listed in STATE.

    A checkpoint saves those arrays, and a resume fills them in place, so neither needs code per class.
    """

    STATE: ClassVar[tuple[str, ...]] = ()

    def state(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self.STATE}


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}
