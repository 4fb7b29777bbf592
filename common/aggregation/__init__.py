"""Robust aggregation: the rules, and the stages that may come before them."""

from byzwire.common.aggregation.base import Link
from byzwire.common.aggregation.bucketing import Bucketing
from byzwire.common.aggregation.clamp import Clamp
from byzwire.common.aggregation.clipping import AdaptiveClipping, CenteredClipping, Clip
from byzwire.common.aggregation.coordinatewise import Mean, MeanAroundMedian, Median, TrimmedMean
from byzwire.common.aggregation.custom import CustomRule
from byzwire.common.aggregation.geometric_median import GeometricMedian
from byzwire.common.aggregation.krum import Bulyan, Krum, MultiKrum
from byzwire.common.aggregation.mda import MinimumDiameter
from byzwire.common.aggregation.monna import Monna
from byzwire.common.aggregation.nnm import NearestNeighbourMixing
from byzwire.common.aggregation.spectral import CovarianceFilter, SmallestEigenvalue
from byzwire.common.component import Table

LINKS: Table[Link] = Table(
    "rule or stage",
    *(Bucketing, NearestNeighbourMixing, AdaptiveClipping, Clip, Clamp),
    *(Mean, Median, TrimmedMean, MeanAroundMedian, GeometricMedian, Krum, MultiKrum, Bulyan),
    *(CenteredClipping, Monna, MinimumDiameter, SmallestEigenvalue, CovarianceFilter),
    custom=CustomRule,
)
