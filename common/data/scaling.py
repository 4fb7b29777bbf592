"""Standardisation: each feature becomes (value - center)/scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from byzwire.common.arrays import Floats, Indices
from byzwire.common.data.features import Features, SparseRows


def looks_unscaled(rows: SparseRows) -> bool:
    largest = float(np.abs(rows.values).max(initial=0))
    return largest > 2 or 0 < largest < 0.01


@dataclass(frozen=True)
class Scaling:
    center: Floats
    scale: Floats

    @classmethod
    def fit(cls, features: Features, width: int, rows: Indices) -> Self:
        """Fit to `rows`. Dense data gets mean 0 and variance 1. Sparse data, to stay sparse, is not centred,
        and gets a mean square of 1.
        """
        if isinstance(features, SparseRows):
            used = np.zeros(features.starts.size - 1, bool)
            used[rows] = True
            entries = np.repeat(used, np.diff(features.starts))
            squares = np.bincount(features.columns[entries], features.values[entries] ** 2, width)
            center, scale = np.zeros(width), np.sqrt(squares / rows.size)
        else:
            sample = features[rows]
            varies = sample.max(axis=0) > sample.min(axis=0)  # A constant's std can round to above 0.
            center, scale = sample.mean(axis=0), np.where(varies, sample.std(axis=0), 0)
        return cls(center, np.where(scale > 0, scale, 1))

    def apply(self, features: Features) -> None:
        """Scale float64 features in place."""
        if isinstance(features, SparseRows):
            assert not self.center.any()
            features.values[:] /= self.scale[features.columns]
        else:
            features -= self.center
            features /= self.scale
