"""Robust aggregation: the rules, and the stages that may come before them."""

from byzwire.common.aggregation.base import Link
from byzwire.common.aggregation.bucketing import Bucketing
from byzwire.common.aggregation.coordinatewise import Mean, Median, TrimmedMean
from byzwire.common.aggregation.geometric_median import GeometricMedian
from byzwire.common.aggregation.krum import Krum
from byzwire.common.aggregation.nnm import NearestNeighbourMixing
from byzwire.common.component import Table

LINKS: Table[Link] = Table(
    "rule or stage", Bucketing, NearestNeighbourMixing, Mean, Median, TrimmedMean, GeometricMedian, Krum
)
