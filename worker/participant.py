"""One worker id's side of the protocol, which the gRPC client and the simulation both drive."""

import logging
from collections.abc import Callable, Iterable, Sequence

from byzwire.common.arrays import Array, prefixed
from byzwire.common.checkpoints import Checkpoint, CheckpointStore
from byzwire.common.component import Plugin
from byzwire.common.errors import InputError, ProtocolError, RunError
from byzwire.common.experiment import Experiment
from byzwire.common.methods.base import Broadcast, WorkerHalf
from byzwire.common.wire.frames import VERSION
from byzwire.proto.byzwire_pb2 import Down, Up, Welcome
from byzwire.worker.attacks.base import HONEST, Attack, Turn
from byzwire.worker.intel import Intel, Shadow

log = logging.getLogger(__name__)


class Participant:
    def __init__(
        self,
        experiment: Experiment,
        worker: int,
        attack: Attack = HONEST,
        intel: Intel | None = None,
        store: CheckpointStore | None = None,
    ) -> None:
        self.experiment = experiment
        self.worker = worker
        self.half = _half(experiment, worker, attack)
        self.delay = attack.delay(experiment.settings)
        self._attack = attack
        self._intel = intel if attack.OMNISCIENT else None
        self._store = store
        self._checkpoints: dict[int, Checkpoint] = {}
        self._answer_from = 0
        self._next_round = 0
        self._has_answered = False
        parts = (experiment.method.uplink, experiment.method.downlink, attack)
        self._runs_user_code = bool(experiment.settings.model.code) or any(
            isinstance(p, Plugin) for p in parts
        )

    def hello(self, session: int = 0, received: int = 0) -> bytes:
        """The first frame of a new connection, which offers to go on with `session`, if it had one."""
        found = self._store.intact() if self._store else ()
        self._checkpoints = {
            checkpoint.stamp: checkpoint for checkpoint in found if checkpoint.fits(self._state())
        }
        hello = {"version": VERSION, "terms": self.experiment.terms, "checkpoints": list(self._checkpoints)}
        return Up(hello=hello | {"session": session, "received": received}).SerializeToString()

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
                self._answer_from = event.catch_up.round
            case "rejection" if self._attack is HONEST:
                log.warning("worker %d: the server rejected %s", self.worker, event.rejection.reason)
            case "stop":
                self._save(event.stop.checkpoint)
        return ()

    def _answer(self, broadcast: Broadcast) -> Iterable[bytes]:
        answered = broadcast.round >= self._answer_from
        self._next_round = broadcast.round + 1
        if self._intel:
            self._intel.observe(broadcast, answered=answered)
        if not answered:
            self.half.follow(broadcast)
            return ()
        loss, self._has_answered = self.half.loss, True
        before = loss.evaluations
        turn = Turn(broadcast, self.half, self.experiment.settings, self._intel)
        message = self._attack.message(turn)
        up = Up()
        reply = up.reply
        reply.round, reply.encoding, reply.overwrite = broadcast.round, message.encoding, message.overwrite
        reply.evaluations = min(loss.evaluations - before, 2**32 - 1)
        if broadcast.checkpoint:  # Before the reply goes, so that the server's checkpoint implies this one.
            self._save(broadcast.checkpoint)
        return self._attack.frames(turn, up, self.half.context.uplink.encode(message))

    def _state(self) -> dict[str, Array]:
        return self.half.state() | prefixed("shadow", self._intel.state() if self._intel else {})

    def _begin(self, welcome: Welcome) -> None:
        self._answer_from = self._next_round = 0
        context = self.experiment.context
        if context.schedule and context.schedule.span:
            context.schedule = context.schedule.updated(rounds=welcome.schedule_rounds)
        if welcome.checkpoint:
            if welcome.checkpoint not in self._checkpoints:
                raise ProtocolError("the server named a checkpoint that this worker did not offer")
            checkpoint = self._checkpoints[welcome.checkpoint]
            checkpoint.load_into(self._state())
            self._next_round = checkpoint.round
        elif welcome.round and self._attack is HONEST:
            log.warning("worker %d has no checkpoint for round %d, so it resyncs", self.worker, welcome.round)

    def _save(self, stamp: int) -> None:
        if stamp and self._store and self._next_round:  # Before its first broadcast it has no state.
            try:
                self._store.save(self._next_round, stamp, self._state(), {"worker": self.worker})
            except RunError as error:
                log.error("worker %d goes on without a checkpoint: %s", self.worker, error)


def _half(experiment: Experiment, worker: int, attack: Attack) -> WorkerHalf:
    """An attacker holds all of the data."""
    own = attack is HONEST and worker < experiment.settings.honest
    loss = attack.loss(experiment.task.loss(worker if own else None))
    return experiment.method.worker(experiment.context, loss, worker)


def attack_of(experiment: Experiment, worker: int) -> Attack:
    """What the experiment file has this id do."""
    attack = next((attack for ids, attack in experiment.settings.groups() if worker in ids), HONEST)
    assert isinstance(attack, Attack)
    return attack


def refuse_blind(experiment: Experiment, attacks: Iterable[Attack]) -> None:
    for attack in attacks:
        attack.require(experiment.settings.honest)
        if attack.OMNISCIENT and experiment.private:
            raise InputError(
                f"attack: {attack.name} must know the honest workers' data, which is private here"
            )


def host(
    experiment: Experiment,
    workers: Sequence[int],
    store: Callable[[int], CheckpointStore | None],
    attack: Attack | None = None,
) -> list[Participant]:
    """The participants of one process, which share one shadow. `attack` overrides the experiment's."""
    attacks = {worker: attack or attack_of(experiment, worker) for worker in workers}
    shadow = None
    refuse_blind(experiment, attacks.values())
    if omniscient := next((attack for attack in attacks.values() if attack.OMNISCIENT), None):
        honest = [
            worker for worker in range(experiment.settings.honest) if attacks.get(worker, HONEST) is HONEST
        ]
        if not honest:
            raise InputError(f"{omniscient.name} needs at least one honest worker to shadow")
        omniscient.require(len(honest))
        shadow = Shadow([_half(experiment, worker, HONEST) for worker in honest])
    return [Participant(experiment, worker, attacks[worker], shadow, store(worker)) for worker in workers]
