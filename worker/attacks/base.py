"""What an attack is: a few hooks on the way from a broadcast to the bytes of a reply."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from byzwire.common.arrays import Buffer, Floats
from byzwire.common.component import Component
from byzwire.common.methods.base import Broadcast, WorkerHalf
from byzwire.common.models.base import Loss
from byzwire.common.settings.schema import Settings
from byzwire.common.streams import Purpose
from byzwire.common.wire import frames
from byzwire.common.wire.message import Message
from byzwire.proto.byzwire_pb2 import Up
from byzwire.worker.intel import Intel


@dataclass(slots=True)
class Turn:
    """One broadcast that a worker must answer, and what it can do about it."""

    broadcast: Broadcast
    half: WorkerHalf
    settings: Settings
    intel: Intel | None

    def honest(self) -> Message:
        return self.half.answer(self.broadcast)

    def steer(self, goal: Floats) -> Message:
        """The legal message that brings this worker's row on the server nearest to `goal`."""
        half, broadcast = self.half, self.broadcast
        goal = goal.astype(half.context.dtype)
        if self.settings.defense.accept_dense or half.method.wants_dense(broadcast):
            message = Message(goal, overwrite=True)
        else:
            gap = goal - half.base(broadcast)
            message = half.context.uplink.contract(gap, half.worker, broadcast.round)
        half.mirror(message, broadcast)
        return message

    @property
    def key(self) -> int:
        return self.half.context.streams.key(Purpose.ATTACK, self.half.worker, self.broadcast.round)

    def choose(self, count: int) -> int:
        """One of range(count), at random."""
        return self.key % count


class Attack(Component):
    """Each hook's default is what an honest worker does."""

    OMNISCIENT: ClassVar[bool] = False

    name: str

    def require(self, honest: int) -> None:
        """Refuse options that cannot work beside `honest` honest workers."""

    def loss(self, loss: Loss) -> Loss:
        return loss

    def message(self, turn: Turn) -> Message:
        return turn.honest()

    def frames(self, turn: Turn, up: Up, data: Buffer) -> Iterable[bytes]:
        """`up` is the reply without its `data`, which is the encoded message."""
        return frames.split(up, up.reply, data)

    def delay(self, settings: Settings) -> float:
        """Seconds to wait before sending."""
        return 0.0


HONEST = Attack(name="honest")
