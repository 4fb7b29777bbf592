"""The driver of a run in one process. It passes the same frames through the same logic as the network.

It has no clock: a reply that is sent at all is on time.
"""

from collections.abc import Callable

from byzwire.common.checkpoints import CheckpointStore
from byzwire.common.methods.base import Broadcast
from byzwire.common.wire.broadcasts import Inbox
from byzwire.proto.byzwire_pb2 import Down
from byzwire.server.training import Summary, Training
from byzwire.worker.intel import Intel
from byzwire.worker.participant import Participant, attack_of


class Pipe:
    """A connection that is a list."""

    def __init__(self) -> None:
        self.queued: list[list[bytes]] = []
        self.is_open = False

    def send(self, frames: list[bytes]) -> bool:
        self.queued.append(frames)
        return True

    def evict(self) -> None:
        self.queued.clear()
        self.is_open = False


class Simulation:
    def __init__(self, training: Training, store: Callable[[int], CheckpointStore | None]) -> None:
        self.training = training
        experiment = training.experiment
        honest, workers = experiment.settings.honest, experiment.settings.workers
        self.participants = [Participant(experiment, w, store=store(w)) for w in range(honest)]
        intel = Intel([participant.half for participant in self.participants])
        self.participants += [
            Participant(experiment, w, attack_of(experiment, w), intel, store(w))
            for w in range(honest, workers)
        ]
        self.pipes = [Pipe() for _ in range(workers)]
        self._inbox = Inbox(experiment.context)
        self._decoded: tuple[list[bytes], int, list[Broadcast | Down]] = [], 0, []

    def run(self) -> Summary:
        training = self.training
        training.begin()
        self._connect_all()
        while not training.status:
            self._connect_all()
            training.open()
            self._serve_all()
            if training.rounds.faulty() is None:
                training.rounds.recall()
                self._serve_all()
            training.close()
        stop = [training.stop()]
        for pipe in self.pipes:
            if pipe.is_open:
                pipe.send(stop)
        self._serve_all()
        return training.report()

    def connect(self, worker: int) -> None:
        rounds, pipe, hello = self.training.rounds, self.pipes[worker], self.participants[worker].hello()
        self.training.meters.message.up += len(hello)
        pipe.evict()
        pipe.is_open = True
        rounds.join(worker, rounds.check_hello(hello), pipe)

    def serve(self, worker: int) -> None:
        """Let one worker read all that it was sent, and hand its answers to the server."""
        pipe, handle = self.pipes[worker], self.participants[worker].handle
        flow, receive = self.training.meters.message, self.training.rounds.receive
        while pipe.queued:
            frames = pipe.queued.pop(0)
            if frames is not self._decoded[0]:  # The workers get one list, so one decoding serves them all.
                events = [event for frame in frames if (event := self._inbox.feed(frame))]
                self._decoded = frames, sum(map(len, frames)), events
            flow.down += self._decoded[1]
            for event in self._decoded[2]:
                for answer in handle(event):
                    if not pipe.is_open:
                        return
                    flow.up += len(answer)
                    receive(worker, answer)

    def _connect_all(self) -> None:
        for worker, pipe in enumerate(self.pipes):
            if not pipe.is_open:
                self.connect(worker)

    def _serve_all(self) -> None:
        # In order of id, so that the honest workers have answered before any attacker looks at them.
        for worker in range(len(self.pipes)):
            self.serve(worker)
