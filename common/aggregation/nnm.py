"""Nearest-neighbour mixing (Allouah et al. 2023): each row becomes the mean of its n - f nearest."""

import numpy as np

from byzwire.common.aggregation.base import Stage
from byzwire.common.aggregation.rows import Rows


class NearestNeighbourMixing(Stage):
    name: str = "nnm"

    def __call__(self, rows: Rows, faulty: int, key: int) -> Rows:
        distances = rows.distances()
        np.fill_diagonal(distances, -1)  # A row is its own nearest, even among ties.
        nearest = distances.argsort(axis=1, kind="stable")[:, : rows.count - faulty]
        nearest.sort(axis=1)
        return rows.means(nearest.ravel(), rows.count - faulty)
