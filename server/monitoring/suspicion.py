"""How unlike the others each worker's row is. It is only ever reported, and never moves the model."""

import math

import numpy as np

from byzwire.common.aggregation.rows import Matrix
from byzwire.common.numerics import Floats, Indices

_COLUMNS = 2048
_RUN = 16  # Of columns, where the rows are packed.
_MOST = 20.0
_TINY = np.finfo(float).tiny
_MEMORY = 100  # Updates.


def _deviations(values: Floats, least_spread: float) -> Floats:
    offsets = np.abs(values - np.median(values))
    spread = max(1.4826 * np.median(offsets), least_spread, _TINY)  # For normal values, their deviation.
    with np.errstate(over="ignore"):
        return np.minimum(offsets / spread, _MOST)


class Suspicion:
    """A running mean of how many standard deviations a row is from the others, in two respects.

    One is its distance from the median row, where too near counts like too far: an honest row carries the
    noise of its worker's own data, and one made up from the others' mean does not. The other is how far it
    points along the median row.
    """

    def __init__(self, workers: int) -> None:
        self.scores = np.zeros(workers)
        self._updates = np.zeros(workers)
        self._rng = np.random.default_rng()  # Unseeded, so that no worker can tell which columns are read.

    def update(self, matrix: Matrix, workers: list[int]) -> None:
        if len(workers) < 3:
            return
        rows = self._sample(matrix, np.array(workers)).astype(float) / (4 * _COLUMNS)  # Cannot overflow.
        centre = np.median(rows, axis=0)
        offsets = rows - centre
        distances = np.maximum(np.hypot.reduce(offsets, axis=1, initial=0), _TINY)
        direction = centre / max(np.abs(centre).max(), _TINY)
        along = (offsets * direction).sum(axis=1)
        # Neither spread is taken to be less than that of rows with independent noise in each column.
        noise = 1 / math.sqrt(rows.shape[1])
        chance = noise * np.median(distances) * math.sqrt(np.square(direction).sum())
        apart = _deviations(np.log(distances), max(noise, 0.1))
        now = np.minimum(np.hypot(apart, _deviations(along, chance)), _MOST)
        self._updates[workers] = np.minimum(self._updates[workers] + 1, _MEMORY)
        self.scores[workers] += (now - self.scores[workers]) / self._updates[workers]

    def _sample(self, matrix: Matrix, workers: Indices) -> Floats:
        width = matrix.shape[1]
        if isinstance(matrix, np.ndarray):
            columns = self._rng.integers(width, size=_COLUMNS) if width > _COLUMNS else np.arange(width)
            return matrix[np.ix_(workers, columns)]
        spans = [(0, width)]
        if width > _COLUMNS:
            spans = [
                (at, at + _RUN) for at in self._rng.integers(width - _RUN, size=_COLUMNS // _RUN).tolist()
            ]
        windows = (window for span in spans for window in matrix.windows(workers, span, _COLUMNS))
        return np.hstack([window[workers] for window, _, _ in windows])
