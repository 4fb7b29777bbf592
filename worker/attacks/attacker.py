"""An attacker: the honest worker, with an attack's hooks around what it computes and sends."""

from collections.abc import Iterable

from byzwire.common.components import State
from byzwire.common.compression.message import Message
from byzwire.common.config.plan import Plan
from byzwire.common.models.base import Loss
from byzwire.common.numerics import Buffer, Floats
from byzwire.common.storage.checkpoints import CheckpointStore
from byzwire.common.wire.broadcasts import Broadcast
from byzwire.proto.byzwire_pb2 import Up
from byzwire.worker.attacks.base import BaseAttack, Turn
from byzwire.worker.attacks.honest_view import HonestView
from byzwire.worker.participant import Participant


class Attacker(Participant):
    def __init__(
        self,
        plan: Plan,
        worker: int,
        loss: Loss,
        store: CheckpointStore | None,
        attack: BaseAttack,
        view: HonestView,
    ) -> None:
        super().__init__(plan, worker, attack.loss(loss, plan), store)
        self.role, self.delay = attack.title, attack.delay(plan.settings)
        self._attack, self._view, self._state = attack, view, State()
        self._runs_user_code |= bool(attack.reference)

    def follow(self, broadcast: Broadcast) -> None:
        self._view.observe(broadcast, answered=False)
        super().follow(broadcast)

    def message(self, broadcast: Broadcast) -> Message:
        self._view.observe(broadcast, answered=True)
        self._turn = Turn(broadcast, self.algorithm, self.plan, self._view, self._state)
        return self._attack.message(self._turn)

    def statistics(self) -> Floats:
        return self._attack.statistics(self._turn, super().statistics())

    def frames(self, up: Up, data: Buffer) -> Iterable[bytes]:
        return self._attack.frames(self._turn, up, data)

    def states(self) -> dict[str, State]:
        return super().states() | self._view.states() | {"attack.": self._state}
