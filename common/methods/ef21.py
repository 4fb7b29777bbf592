"""Byz-EF21 and Byz-EF21-BC (Rammal et al. 2024): error feedback, for contractive compressors.

Each row chases its worker's gradient through compressed corrections. With a compressed downlink, the
workers' point w chases the server's model x in the same way.
"""

from byzwire.common.components import setting
from byzwire.common.methods.base import AnyCompressor, Method
from byzwire.common.methods.downlinks import Ef21Downlink
from byzwire.common.methods.estimators import Momentum
from byzwire.common.methods.parts import Estimator, Feedback, Parts


class Ef21(Method):
    name: str = "byz-ef21"

    def parts(self) -> Parts:
        return Parts(Estimator(), Feedback())


class Ef21Bidirectional(Method):
    name: str = "byz-ef21-bc"
    downlink: AnyCompressor = setting("top-k")

    def parts(self) -> Parts:
        return Parts(Estimator(), Feedback(), downlink=Ef21Downlink())


class Ef21Momentum(Method):
    """EF21-SGDM (Fatkhullin et al. 2023): the rows chase a running mean of minibatch gradients."""

    name: str = "byz-ef21-sgdm"
    downlink: AnyCompressor = setting("low-bit")
    batch: int = setting(32, "The rows in a minibatch.", ge=1)
    momentum: float = setting(0.9, "The weight of the past in each worker's running mean.", ge=0, lt=1)

    def parts(self) -> Parts:
        return Parts(Momentum(self.batch, self.momentum), Feedback(), downlink=Ef21Downlink())
