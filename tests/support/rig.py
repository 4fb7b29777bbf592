"""The simulation, opened up so that a test decides who answers when."""

import math
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from byzwire.proto.byzwire_pb2 import Down, Up
from byzwire.runtime.simulation import Simulation
from byzwire.server.coordinator import Coordinator
from byzwire.server.folder import RunFolder
from byzwire.worker.session import Session
from support.experiments import prepare


@contextmanager
def coordinator_of(experiment, watcher=None):
    plan, model = experiment.plan, experiment.served_model()
    with TemporaryDirectory() as out, RunFolder(Path(out), plan, resume=False, resumable=False) as folder:
        yield Coordinator(plan, model, plan.streams, folder, time.monotonic(), watcher)


class Rig(Simulation):
    def __init__(self, coordinator, experiment):
        super().__init__(coordinator, experiment)
        self.experiment, self.rounds = experiment, coordinator.rounds
        self.everyone = range(len(self.pipes))
        for worker in self.everyone:
            self.connect(worker)

    def play(self, answering=None, rounds=1):
        for _ in range(rounds):
            self.rounds.open()
            self.finish(answering)

    def finish(self, answering=None):
        for worker in self.everyone if answering is None else answering:
            self.serve(worker)
        self.rounds.close(self.rounds.aggregate())

    def held_back(self, worker):
        """Let a worker compute its answer, and return the frames instead of delivering them."""
        held, deliver = [], self.rounds.receive
        self.rounds.receive = lambda _, frame: held.append(frame)
        self.serve(worker)
        self.rounds.receive = deliver
        return held

    def held_reply(self, worker):
        return Up.FromString(*self.held_back(worker))

    def state(self):
        return {name: array.tobytes() for name, array in vars(self.rounds.algorithm.state).items()}


class Peer:
    """A worker of a rig whose connection can be lost at any frame, and made again, as a client's can."""

    def __init__(self, rig, worker):
        self.rounds, self.worker = rig.rounds, worker
        self.participant, self.pipe = rig.participants[worker], rig.pipes[worker]
        self.session, self.unsent = Session(self.participant.plan.broadcasts), []

    def cut(self):
        if self.pipe.is_open:
            self.rounds.leave(self.worker)
            self.pipe.evict()

    def forget(self):
        """As a new process would."""
        self.cut()
        self.session = Session(self.participant.plan.broadcasts)

    def connect(self):
        if not self.pipe.is_open:
            self.pipe.is_open, self.unsent = True, []
            hello = self.participant.hello(self.session.id, self.session.received)
            self.rounds.join(self.worker, self.rounds.check_hello(hello), self.pipe)

    def exchange(self, frames=math.inf):
        """Read and write so many frames, or until there are no more."""
        while frames > 0 and self.pipe.is_open and (self.unsent or self.pipe.queued):
            frames -= 1
            if self.unsent:
                self.rounds.receive(self.worker, self.unsent.pop(0))
            else:
                first, *rest = self.pipe.queued.pop(0)
                self.pipe.queued[:0] = [rest] if rest else []
                self._take(self.session.read(first))

    def _take(self, event):
        if isinstance(event, Down) and event.HasField("welcome"):
            if event.welcome.session == self.session.id:
                self.unsent = list(self.session.rest_of_reply(event.welcome))
                return
            self.session = Session(self.participant.plan.broadcasts, event.welcome.session)
        if event and (reply := self.participant.handle(event)):
            self.session.reply, self.unsent = reply, list(reply)


@contextmanager
def rig_of(table):
    with coordinator_of(experiment := prepare(table)) as coordinator:
        yield Rig(coordinator, experiment)


def assert_mirrors(server, algorithms):
    """The mirror rule, for workers that have answered the latest broadcast of a round still open."""
    for one in algorithms:
        np.testing.assert_array_equal(one.state.g, server.state.rows[one.id], f"row {one.id}")
        np.testing.assert_array_equal(one.state.x, server.parts.downlink.point(server), f"point of {one.id}")
