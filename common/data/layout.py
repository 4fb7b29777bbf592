"""How a file's columns become a model's features."""

import math
from dataclasses import dataclass

from byzwire.common.data.features import Features, is_sparse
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
        if source.shape and rows.shape[1] != self.width and not (narrow and is_sparse(rows)):
            raise InputError(f"{source.name}: a row has {rows.shape[1]:,} features instead of {self.width:,}")
        if not is_sparse(rows):
            return rows
        first = 0 if source.shape or self.zero_based else 1
        if (bad := rows.indices < first).any():
            mend = "if all the files count from 0, set data.zero_based = true"
            raise source.fault_at_entry(int(bad.argmax()), f"index 0, but indices start at 1; {mend}")
        if not narrow and (bad := rows.indices >= first + self.width).any():
            entry = int(bad.argmax())
            problem = f"index {rows.indices[entry]} is beyond data.features = {self.width}"
            raise source.fault_at_entry(entry, problem)
        rows = rows[:, first : first + self.width]
        rows.resize(rows.shape[0], self.width)
        # From a third full, the dense form is faster and takes at most half as much memory again.
        if 3 * rows.nnz >= math.prod(rows.shape) or (scaling and scaling.center.any()):
            require_memory(12 * math.prod(rows.shape), f"{source.name}, held densely,")
            return rows.toarray()
        return rows
