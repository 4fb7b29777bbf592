"""Robust aggregation: the rules, and the stages that may come before them."""

from byzwire.common.aggregation.base import Aggregator
from byzwire.common.aggregation.clipping import AdaptiveClipping, CenteredClipping, Clip
from byzwire.common.aggregation.coordinatewise import Clamp, Mean, MeanAroundMedian, Median, TrimmedMean
from byzwire.common.aggregation.custom import FunctionRule
from byzwire.common.aggregation.geometric_median import GeometricMedian
from byzwire.common.aggregation.krum import Bulyan, Krum, MultiKrum
from byzwire.common.aggregation.mixing import Bucketing, NearestNeighbourMixing
from byzwire.common.aggregation.neighbourhoods import MinimumDiameter, Monna
from byzwire.common.aggregation.spectral import CovarianceFilter, SmallestEigenvalue
from byzwire.common.components import Registry

AGGREGATORS: Registry[Aggregator] = Registry(
    "rule or stage",
    *(Bucketing, NearestNeighbourMixing, AdaptiveClipping, Clip, Clamp),
    *(Mean, Median, TrimmedMean, MeanAroundMedian, GeometricMedian, Krum, MultiKrum, Bulyan),
    *(CenteredClipping, Monna, MinimumDiameter, SmallestEigenvalue, CovarianceFilter),
    custom=(Aggregator, FunctionRule),
)
