"""The kinds of feedback on the uplink that several methods share."""

from functools import lru_cache

import numpy as np

from byzwire.common.components import State
from byzwire.common.compression.message import Message
from byzwire.common.methods.algorithms import WorkerAlgorithm
from byzwire.common.methods.parts import Feedback
from byzwire.common.numerics import DType, Floats
from byzwire.common.wire.broadcasts import Broadcast


@lru_cache(maxsize=4)
def _zeros(size: int, dtype: DType) -> Floats:
    return np.zeros(size, dtype)


class NoFeedback(Feedback):
    """The row is just the compressed estimate."""

    keeps_rows = False

    def send(self, worker: WorkerAlgorithm) -> Message:
        return worker.compress(worker.estimate())

    def base(self, mirror: State, broadcast: Broadcast) -> Floats:
        return _zeros(mirror.g.size, mirror.g.dtype)


class ErrorFeedback(NoFeedback):
    """What the compressor loses is remembered as `error`, and added to the next estimate."""

    def start(self, worker: WorkerAlgorithm, row: Floats) -> None:
        worker.state.error = np.zeros_like(row)

    def send(self, worker: WorkerAlgorithm) -> Message:
        worker.state.error += worker.estimate()
        return worker.codec.drain(worker.state.error, worker.id, worker.round)


class Accumulate(Feedback):
    """The estimate is a change, which is compressed and added to the row."""

    needs_unbiased = True

    def send(self, worker: WorkerAlgorithm) -> Message:
        return worker.compress(worker.estimate())
