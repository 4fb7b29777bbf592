"""The two ends of a user's own method, which check what its parts give, since the kernels check no bounds."""

import numpy as np
from numpy.typing import ArrayLike

from byzwire.common.components import State, as_vector
from byzwire.common.compression.message import Message
from byzwire.common.errors import ProtocolError
from byzwire.common.methods.algorithms import ServerAlgorithm, WorkerAlgorithm
from byzwire.common.methods.parts import Feedback
from byzwire.common.numerics import Floats
from byzwire.common.wire.broadcasts import Broadcast


class GuardedServer(ServerAlgorithm):
    def receive(self, worker: int, message: Message, broadcast: Broadcast) -> None:
        """Its feedback may overflow on a legal message, so that is tried on a copy first."""
        uplink, mirror = self.parts.uplink, self.mirrors[worker]
        if type(uplink).apply is Feedback.apply:
            super().receive(worker, message, broadcast)
            return
        message.check(uplink.base(mirror, broadcast))
        trial = State(**{name: vector.copy() for name, vector in vars(mirror).items()})
        with np.errstate(all="ignore"):
            uplink.apply(trial, message, broadcast)
        if vars(trial).keys() != vars(mirror).keys():
            raise TypeError("`apply` may set only the vectors that the feedback lists in `mirrored`")
        if not all(np.isfinite(vector).all() for vector in vars(trial).values()):
            raise ProtocolError("its row would overflow", "overflow")
        for name, vector in vars(trial).items():
            setattr(mirror, name, vector)


class GuardedWorker(WorkerAlgorithm):
    def _row(self, values: ArrayLike) -> Floats:
        return as_vector(values, self.context.width, self.codec.dtype)

    def draft(self, broadcast: Broadcast) -> Message:
        if not isinstance(message := super().draft(broadcast), Message):
            raise TypeError("a feedback's `send` must return worker.contract(v) or worker.compress(v)")
        return message

    def first_row(self) -> Floats:
        return self._row(super().first_row())

    def estimate(self) -> Floats:
        return self._row(super().estimate())

    def contract(self, vector: Floats) -> Message:
        return super().contract(self._row(vector))

    def compress(self, vector: Floats) -> Message:
        return super().compress(self._row(vector))
