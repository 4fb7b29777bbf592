"""Krum (Blanchard et al. 2017): the row nearest, in squared distance, to its n - f - 2 nearest others."""

import numpy as np

from byzwire.common.aggregation.base import Rule
from byzwire.common.aggregation.rows import Rows
from byzwire.common.arrays import Floats


class Krum(Rule):
    name: str = "krum"

    def least_rows(self, faulty: int) -> int:
        return 2 * faulty + 3

    def __call__(self, rows: Rows, faulty: int) -> Floats:
        scores = np.sort(rows.distances(), axis=1)[:, 1 : rows.count - faulty - 1].sum(axis=1)
        return rows.row(int(scores.argmin()))
