"""The driver of a run in one process. It passes the same frames through the same logic as the network.

It has no clock: a reply that is sent at all is on time.
"""

from contextlib import suppress

from threadpoolctl import threadpool_limits

from byzwire.common.numerics import Floats
from byzwire.common.storage.results import Summary
from byzwire.common.wire.broadcasts import Broadcast, Inbox
from byzwire.proto.byzwire_pb2 import Down
from byzwire.runtime.experiment import Experiment
from byzwire.runtime.job import Job
from byzwire.runtime.processes import on_signals
from byzwire.runtime.workers import make_workers
from byzwire.server.coordinator import Coordinator


class Pipe:
    """A connection that is a list."""

    delivered = 1.0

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
    def __init__(self, coordinator: Coordinator, experiment: Experiment) -> None:
        self.coordinator, self.interrupted = coordinator, False
        ids = range(experiment.settings.workers)
        self.participants = make_workers(experiment, ids, coordinator.folder.worker_store, in_order=True)
        self.pipes = [Pipe() for _ in ids]
        self._has_long_rounds = experiment.plan.method.LOCAL_STEPS
        self._inbox = Inbox(experiment.plan.broadcasts)
        self._decoded: tuple[list[bytes], int, list[Broadcast | Down]] = [], 0, []

    def run(self) -> Summary:
        # Nothing here ever waits, so it needs no event loop, and works inside another's, as in a notebook.
        with suppress(StopIteration):
            self.coordinator.run(self).send(None)
        return self.coordinator.report()

    async def gather(self) -> None:
        for worker, pipe in enumerate(self.pipes):
            if not pipe.is_open:
                self.connect(worker)

    async def collect(self) -> None:
        self._serve_all()
        if self.coordinator.rounds.faulty() is None:
            self.coordinator.rounds.recall()
            self._serve_all()

    async def aggregate(self) -> Floats:
        return self.coordinator.rounds.aggregate()

    async def between_rounds(self) -> None:
        if not self.coordinator.status:
            await self.gather()

    async def see_off(self, stop: bytes) -> None:
        frames = [stop]
        for pipe in self.pipes:
            if pipe.is_open:
                pipe.send(frames)
        self._serve_all()

    def connect(self, worker: int) -> None:
        rounds, pipe, hello = self.coordinator.rounds, self.pipes[worker], self.participants[worker].hello()
        self.coordinator.meters.message.up += len(hello)
        pipe.evict()
        pipe.is_open = True
        rounds.join(worker, rounds.check_hello(hello), pipe)

    def serve(self, worker: int) -> None:
        """Let one worker read all that it was sent, and hand its answers to the server."""
        pipe, handle = self.pipes[worker], self.participants[worker].handle
        flow, receive = self.coordinator.meters.message, self.coordinator.rounds.receive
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

    def _serve_all(self) -> None:
        # In order of id, so that the honest workers have answered before any attacker looks at them.
        for worker in range(len(self.pipes)):
            self.serve(worker)
            if self._has_long_rounds:
                self.coordinator.show()


def simulate(job: Job, driver: type[Simulation] = Simulation) -> Summary:
    experiment, model = job.prepare("simulation")
    # BLAS gives other bits on other numbers of threads, and the network's processes use one.
    with job.folder(experiment) as folder, job.watch() as watcher, threadpool_limits(1, "blas"):
        plan = experiment.plan
        simulation = driver(Coordinator(plan, model, plan.streams, folder, job.started, watcher), experiment)
        with on_signals(lambda: setattr(simulation, "interrupted", True)):
            return simulation.run()
