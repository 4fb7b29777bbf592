"""DIANA (Mishchenko et al. 2019): compress the gradient's difference from a shift h that both ends learn."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from byzwire.common.components import State, setting
from byzwire.common.compression.base import BaseCompressor
from byzwire.common.compression.message import Message
from byzwire.common.methods.algorithms import WorkerAlgorithm
from byzwire.common.methods.base import AnyCompressor, Stochastic
from byzwire.common.methods.estimators import Minibatch
from byzwire.common.methods.parts import Feedback, Parts
from byzwire.common.wire.broadcasts import Broadcast


class Diana(Stochastic):
    name: str = "diana"
    uplink: AnyCompressor = setting("rand-k")

    def parts(self) -> Parts:
        return Parts(Minibatch(self.batch), Shifted(self.uplink))


@dataclass
class Shifted(Feedback):
    """The row is h + q, where q = Q(estimate - h). Then h moves by q/(1 + omega)."""

    needs_unbiased = True
    mirrored: ClassVar[Mapping[str, str]] = {"g": "rows", "h": "shifts"}

    compressor: BaseCompressor

    def send(self, worker: WorkerAlgorithm) -> Message:
        return worker.compress(worker.estimate() - worker.state.h)

    def base(self, mirror: State, broadcast: Broadcast) -> Any:
        return mirror.h

    def apply(self, mirror: State, message: Message, broadcast: Broadcast) -> None:
        """The new shift lies between the old one and the new row, so it is finite too."""
        message.apply(mirror.g, mirror.h)
        if not message.overwrite:
            message = Message(self.compressor.alpha(mirror.h.size) * message.values, message.indices)
        message.apply(mirror.h)
