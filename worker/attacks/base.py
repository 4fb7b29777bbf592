"""What an attack is: a few hooks on the way from a broadcast to the bytes of a reply."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from byzwire.common.aggregation.chain import Chain
from byzwire.common.components import Component, State
from byzwire.common.compression.message import Message
from byzwire.common.config.plan import Plan
from byzwire.common.config.schema import Settings
from byzwire.common.methods.algorithms import WorkerAlgorithm
from byzwire.common.models.base import Loss
from byzwire.common.numerics import Buffer, Floats, Purpose, Streams
from byzwire.common.wire.broadcasts import Broadcast
from byzwire.common.wire.frames import split
from byzwire.proto.byzwire_pb2 import Up
from byzwire.worker.attacks.honest_view import HonestView


@dataclass(slots=True)
class Turn:
    """One broadcast that an attacker must answer, and what it can do about it."""

    broadcast: Broadcast
    worker: WorkerAlgorithm  # The honest worker that it wraps.
    plan: Plan
    view: HonestView
    state: State

    def honest(self) -> Message:
        return self.worker.answer(self.broadcast)

    def steer(self, goal: Floats) -> Message:
        """The legal message that brings this worker's row on the server nearest to `goal`."""
        worker, broadcast = self.worker, self.broadcast
        goal = goal.astype(worker.own.g.dtype)
        if self.plan.settings.defense.accept_dense or worker.parts.wants_dense(broadcast):
            return worker.mirror(Message(goal, overwrite=True), broadcast)
        gap = goal - worker.parts.uplink.base(worker.own, broadcast)
        return worker.mirror(worker.codec.contract(gap, worker.id, broadcast.round), broadcast)

    def try_chain(self, rows: Floats) -> Floats:
        """What the server's chain makes of these rows, but for its state and its secret draws."""
        chain = Chain(self.plan.settings.defense.chain)
        guess = Streams(b"the server's own buckets are secret")
        return chain(rows, np.arange(len(rows)), self.plan.tolerate, guess, self.broadcast.round)

    @property
    def key(self) -> int:
        return self.plan.streams.key(Purpose.ATTACK, self.worker.id, self.broadcast.round)

    def choose(self, count: int) -> int:
        """One of range(count), at random."""
        return self.key % count


class BaseAttack(Component):
    """Each hook's default is what an honest worker does."""

    name: str

    def watches(self, honest: int, *, private: bool) -> bool:
        """Whether it looks at the rows of the `honest` honest workers. It refuses here what cannot work."""
        return False

    def loss(self, loss: Loss, plan: Plan) -> Loss:
        return loss

    def message(self, turn: Turn) -> Message:
        return turn.honest()

    def statistics(self, turn: Turn, honest: Floats) -> Floats:
        """The running statistics to send, if the model has any."""
        return honest

    def frames(self, turn: Turn, up: Up, data: Buffer) -> Iterable[bytes]:
        """`up` is the reply without its `data`, which is the encoded message."""
        return split(up, up.reply, data)

    def delay(self, settings: Settings) -> float:
        """Seconds to wait before sending."""
        return 0.0
