"""Training methods. Each is composed of four parts, and does no I/O."""

from byzwire.common.components import Registry
from byzwire.common.methods.base import FunctionMethod, Method
from byzwire.common.methods.dasha_page import DashaPage
from byzwire.common.methods.diana import Diana
from byzwire.common.methods.diloco import Diloco
from byzwire.common.methods.ef21 import Ef21, Ef21Bidirectional, Ef21Momentum
from byzwire.common.methods.error_compensation import DoubleSqueeze, EcqSgd
from byzwire.common.methods.marina import Marina, Marina2
from byzwire.common.methods.sgd import Sgd
from byzwire.common.methods.spider import Spider
from byzwire.common.methods.zo_sgd import ZoSgd

METHODS: Registry[Method] = Registry(
    "method",
    *(Marina, Marina2, DashaPage, Ef21, Ef21Bidirectional, Ef21Momentum),
    *(Sgd, Diana, Spider, EcqSgd, DoubleSqueeze, ZoSgd, Diloco),
    default="byz-ef21-bc",
    custom=(Method, FunctionMethod),
)
