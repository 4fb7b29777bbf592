"""How a file's columns become a model's features."""

import math
from dataclasses import dataclass

import numpy as np

from byzwire.common.data.features import Features, SparseRows, count, is_dense
from byzwire.common.data.scaling import Scaling
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError
from byzwire.common.memory import require_memory


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    zero_based: bool = False  # For LIBSVM files.
    columns: list[str] | None = None  # For tables.

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def features(self, source: Source, scaling: Scaling | None, *, narrow: bool = False) -> Features:
        """The unscaled features. `narrow` drops sparse columns past the width."""
        rows = source.rows
        if (
            source.shape
            and math.prod(source.shape) != self.width
            and not (narrow and isinstance(rows, SparseRows))
        ):
            raise InputError(
                f"{source.name}: a row has {math.prod(source.shape):,} features instead of {self.width:,}"
            )
        if not isinstance(rows, SparseRows):
            return rows
        columns = rows.columns
        if not (source.shape or self.zero_based):
            if (bad := columns == 0).any():
                mend = "if all the files count from 0, set data.zero_based = true"
                raise source.fault_at_entry(int(bad.argmax()), f"index 0, but indices start at 1; {mend}")
            columns = columns - np.uint32(1)
            rows = rows._replace(columns=columns)
        if (bad := columns >= self.width).any():
            if not narrow:
                entry = int(bad.argmax())
                index = columns[entry] + (not self.zero_based)
                raise source.fault_at_entry(entry, f"index {index} is beyond data.features = {self.width}")
            rows = rows.narrowed(self.width)
        if is_dense(rows, self.width) or (scaling and scaling.center.any()):
            require_memory(12 * count(rows) * self.width, f"{source.name}, held densely,")
            return rows.to_dense(self.width, np.dtype(np.float64))
        return rows
