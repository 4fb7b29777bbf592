"""One worker id's side of the protocol, which the gRPC client and the simulation both drive."""

import logging
from collections.abc import Iterable

from byzwire.common.components import State
from byzwire.common.compression.message import Message
from byzwire.common.config.plan import Plan
from byzwire.common.errors import ProtocolError, RunError
from byzwire.common.models.base import Loss
from byzwire.common.numerics import Buffer, Floats
from byzwire.common.storage.checkpoints import Checkpoint, CheckpointStore
from byzwire.common.wire.broadcasts import Broadcast
from byzwire.common.wire.frames import VERSION, split
from byzwire.proto.byzwire_pb2 import Down, Up, Welcome

log = logging.getLogger(__name__)


class Participant:
    """An honest worker."""

    role = "honest"
    delay = 0.0  # Seconds to wait before sending.

    def __init__(self, plan: Plan, worker: int, loss: Loss, store: CheckpointStore | None = None) -> None:
        self.plan, self.worker, self._store = plan, worker, store
        self.algorithm = plan.worker_algorithm(loss, worker)
        self._checkpoints: dict[int, Checkpoint] = {}
        self._answer_from = self._next_round = 0
        self._has_answered = False
        # The latest point that it trained from, and its reply.
        self.answered: tuple[int, Iterable[bytes]] = 0, ()
        parts = plan.method, plan.method.uplink, plan.method.downlink
        self._runs_user_code = bool(plan.settings.model.code) or any(part.reference for part in parts)
        self._runs_user_code |= loss.trains_in_place

    def hello(self, session: int = 0, received: int = 0, point: int | None = None) -> bytes:
        """The first frame of a new connection, which offers to go on with `session`, if it had one.

        `point` is the one that it will hold once it has followed all that it has read.
        """
        point = self.algorithm.state.get("point") if point is None else point
        found = self._store.intact() if self._store else ()
        own = (one for one in found if one.facts.get("role", self.role) == self.role)
        self._checkpoints = {one.stamp: one for one in own if one.fits(self.states())}
        hello = {"version": VERSION, "fingerprint": self.plan.handshake, "checkpoints": [*self._checkpoints]}
        return Up(
            hello=hello | {"session": session, "received": received, "point": point}
        ).SerializeToString()

    def will_answer(self, event: Broadcast | Down) -> bool:
        """Whether it must compute for this event, which is the next to handle."""
        if not isinstance(event, Broadcast) or event.round < self._answer_from:
            return False
        return not event.point or event.point != self.answered[0]

    def is_steady(self, broadcast: Broadcast) -> bool:
        """Whether its answer will take about as long as earlier ones. With a user's code, nobody knows."""
        return self._has_answered and not broadcast.snapshot and not self._runs_user_code

    def handle(self, event: Broadcast | Down) -> Iterable[bytes]:
        """Act on what the server sent, and return the frames to send back. A Welcome begins a session."""
        if isinstance(event, Broadcast):
            return self._answer(event)
        match event.WhichOneof("kind"):
            case "welcome":
                self._begin(event.welcome)
            case "catch_up":
                self._answer_from = max(self._answer_from, event.catch_up.round)
            case "rejection" if self.role == "honest":
                log.warning("worker %d: the server rejected %s", self.worker, event.rejection.reason)
            case "stop":
                self._save(event.stop.checkpoint)
        return ()

    def follow(self, broadcast: Broadcast) -> None:
        """Take in a broadcast that it is too late to answer."""
        self.algorithm.follow(broadcast)

    def message(self, broadcast: Broadcast) -> Message:
        return self.algorithm.answer(broadcast)

    def statistics(self) -> Floats:
        assert self.algorithm.own_loop, "only a site's own loop has any"
        return self.algorithm.own_loop.statistics()

    def frames(self, up: Up, data: Buffer) -> Iterable[bytes]:
        """`up` is the reply without its `data`, which is the encoded message."""
        return split(up, up.reply, data)

    def states(self) -> dict[str, State]:
        return self.algorithm.states()

    def _answer(self, broadcast: Broadcast) -> Iterable[bytes]:
        self._next_round = broadcast.round + 1
        if broadcast.round < self._answer_from:
            self.follow(broadcast)
            return ()
        if broadcast.point and broadcast.point == self.answered[0]:  # Local steps cannot be taken back.
            reply = self.answered[1]
        else:
            reply = self._reply(broadcast)
        if broadcast.point and isinstance(reply, list):
            self.answered = broadcast.point, reply
        if broadcast.checkpoint:  # Before the reply goes, so that the server's checkpoint implies this one.
            self._save(broadcast.checkpoint)
        return reply

    def _reply(self, broadcast: Broadcast) -> Iterable[bytes]:
        loss, self._has_answered = self.algorithm.loss, True
        before, message = loss.evaluations, self.message(broadcast)
        up = Up()
        reply = up.reply
        reply.round, reply.encoding, reply.overwrite = broadcast.round, message.encoding, message.overwrite
        reply.evaluations = min(loss.evaluations - before, 2**32 - 1)
        if self.algorithm.figures:
            reply.figures.update(self.algorithm.figures)
        if self.algorithm.own_loop:
            reply.figures.update(self.algorithm.own_loop.figures())
            message.statistics = self.statistics() if self.plan.parameters.statistics else None
        return self.frames(up, self.algorithm.codec.encode(message))

    def _begin(self, welcome: Welcome) -> None:
        self._answer_from = self._next_round = 0
        if (schedule := self.plan.context.schedule).span:
            self.plan.context.schedule = schedule.updated(rounds=welcome.schedule_rounds)
        if welcome.checkpoint:
            if welcome.checkpoint not in self._checkpoints:
                raise ProtocolError("the server named a checkpoint that this worker did not offer")
            checkpoint = self._checkpoints[welcome.checkpoint]
            checkpoint.load_into(self.states())
            self._next_round, self.answered = checkpoint.round, (0, ())
        elif welcome.round and self.role == "honest" and not self.plan.method.LOCAL_STEPS:
            log.warning("worker %d has no checkpoint for round %d, so it resyncs", self.worker, welcome.round)

    def _save(self, stamp: int) -> None:
        if stamp and self._store and self._next_round:  # Before its first broadcast it has no state.
            try:
                self._store.save(self._next_round, stamp, self.states(), {"role": self.role})
            except RunError as error:
                log.error("worker %d goes on without a checkpoint: %s", self.worker, error)
