"""The simulation, opened up so that a test decides who answers when."""

import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from byzwire.proto.byzwire_pb2 import Up
from byzwire.server.folder import RunFolder
from byzwire.server.training import Training
from byzwire.simulation import Simulation
from support.experiments import prepare


@contextmanager
def training_of(table, watcher=None):
    experiment = prepare(table)
    with TemporaryDirectory() as out, RunFolder(Path(out), experiment, resume=False) as folder:
        yield Training(
            experiment, experiment.initial_model(), experiment.streams, folder, time.monotonic(), watcher
        )


class Rig(Simulation):
    def __init__(self, training):
        super().__init__(training, lambda _: None)
        self.rounds = training.rounds
        self.everyone = range(len(self.pipes))
        training.begin()
        for worker in self.everyone:
            self.connect(worker)

    def play(self, answering=None, rounds=1):
        for _ in range(rounds):
            self.rounds.open()
            self.finish(answering)

    def finish(self, answering=None):
        for worker in self.everyone if answering is None else answering:
            self.serve(worker)
        self.rounds.close()

    def held_back(self, worker):
        """Let a worker compute its answer, and return the frames instead of delivering them."""
        held, deliver = [], self.rounds.receive
        self.rounds.receive = lambda _, frame: held.append(frame)
        self.serve(worker)
        self.rounds.receive = deliver
        return held

    def held_reply(self, worker):
        return Up.FromString(*self.held_back(worker))

    def disconnect(self, worker):
        self.rounds.leave(worker)
        self.pipes[worker].evict()

    def state(self):
        return {name: array.tobytes() for name, array in self.rounds.half.state().items()}


@contextmanager
def rig_of(table):
    with training_of(table) as training:
        yield Rig(training)


def assert_mirrors(server, halves):
    """The mirror rule, for workers that have answered the latest broadcast of a round still open."""
    for half in halves:
        np.testing.assert_array_equal(half.g, server.rows[half.worker], f"row {half.worker}")
        np.testing.assert_array_equal(half.x, server.point(), f"point of {half.worker}")
