"""Putting a run together: in a simulation, with workers on this machine, or as a server alone."""

import asyncio
import logging
import resource
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from byzwire.common.arrays import Floats
from byzwire.common.errors import InputError
from byzwire.common.experiment import Experiment, Mode
from byzwire.common.keys import SECRET, Keys
from byzwire.common.memory import require_memory, size_text
from byzwire.common.settings.schema import Settings
from byzwire.common.streams import Streams
from byzwire.common.warm_up import warm_up_links, warm_up_server, warm_up_worker
from byzwire.server.folder import RunFolder, as_saved
from byzwire.server.training import Summary, Training, Watcher
from byzwire.simulation import Simulation
from byzwire.worker.participant import attack_of, refuse_blind

if TYPE_CHECKING:
    from byzwire.server.network import Server

SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PROCESS_BYTES = 25 * 10**6  # What a forked worker does not share with the launcher, apart from its vectors.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A run to carry out. `watch` gives the watcher for as long as the rounds last."""

    settings: Settings
    out: Path
    resume: bool = False
    started: float = field(default_factory=time.monotonic)
    watch: Callable[[], AbstractContextManager[Watcher | None]] = nullcontext
    resumable: bool = True

    def prepare(self, mode: Mode) -> tuple[Experiment, Floats]:
        return prepare(as_saved(self.settings, self.out) if self.resume else self.settings, mode)

    def folder(self, experiment: Experiment) -> RunFolder:
        return RunFolder(self.out, experiment, resume=self.resume, resumable=self.resumable)


def simulate(job: Job) -> Summary:
    experiment, x = job.prepare("simulation")
    with job.folder(experiment) as folder, job.watch() as watcher:
        training = Training(experiment, x, experiment.streams, folder, job.started, watcher)
        # BLAS gives other bits on other numbers of threads, and the network's processes use one.
        with _on_signals(lambda: training.end("interrupted")), threadpool_limits(1, "blas"):
            return Simulation(training, folder.worker_store).run()


def run_locally(job: Job) -> Summary:
    """Serve on loopback to forked workers. This process must never have used gRPC or other threads."""
    from byzwire.fleet import fleet
    from byzwire.server.admission import Gate
    from byzwire.server.network import Server

    experiment, x = job.prepare("run")
    processes = job.settings.honest + len(job.settings.groups())
    require_memory(
        processes * _PROCESS_BYTES,
        f"a run of {processes} worker processes",
        "use --simulate",
        in_one_process=0,
    )
    tokens = [secrets.token_hex(32) for _ in range(job.settings.workers)]

    async def main() -> Summary:
        server = Server(experiment, "127.0.0.1:0", Gate(len(tokens), tokens.__getitem__))
        announce(server.port)
        with job.watch() as watcher:
            return await _conduct(
                server, Training(experiment, x, experiment.streams, folder, job.started, watcher)
            )

    with job.folder(experiment) as folder:
        warm_up_worker(experiment)
        warm_up_links(experiment)
        warm_up_server(experiment)
        with fleet(experiment, folder, tokens) as announce:
            return asyncio.run(main())


def serve(job: Job, address: str, keys: Keys | None, metrics: str | None, pace: float) -> Summary:
    """Be the server of workers that are started elsewhere. With no keys, anyone may connect."""
    import grpc

    from byzwire.common.exporting import exporting
    from byzwire.server.admission import Gate
    from byzwire.server.metrics import RunCollector
    from byzwire.server.network import Server

    gate, credentials, secret = Gate(job.settings.workers, None), None, Streams.from_seed(job.settings.seed)
    if keys:
        gate, secret = Gate(job.settings.workers, keys.token), Streams(keys.read(SECRET))
        credentials = grpc.ssl_server_credentials([keys.server_pair()])
    experiment, x = job.prepare("server")

    async def main() -> Summary:
        server = Server(experiment, address, gate, credentials, pace=pace)
        with (
            exporting(metrics) if metrics else nullcontext() as registry,
            job.folder(experiment) as folder,
        ):
            warm_up_links(experiment)
            warm_up_server(experiment)
            need = size_text(experiment.server_bytes)
            log.info("listening on %s:%d; the model needs %s", address.rpartition(":")[0], server.port, need)
            with job.watch() as watcher:
                training = Training(experiment, x, secret, folder, job.started, watcher)
                if not registry:
                    return await _conduct(server, training)
                registry.register(collector := RunCollector(training))
                summary = await _conduct(server, training)
                collector.await_last_scrape()
                return summary

    return asyncio.run(main())


def prepare(settings: Settings, mode: Mode) -> tuple[Experiment, Floats]:
    """The experiment as its server sees it, and the first model. Refuses what cannot work."""
    local = mode != "server"
    experiment = Experiment(settings, local=local)
    settings = experiment.settings
    experiment.require_server_memory(mode)
    if settings.target_grad_norm_sq is not None and experiment.private:
        raise InputError("target_grad_norm_sq: with private data the server cannot measure it; remove it")
    refuse_blind(experiment, (attack_of(experiment, ids[0]) for ids, _ in settings.groups()))
    for ids, _ in settings.groups() if local else ():
        attack_of(experiment, ids[0]).loss(experiment.task.loss(None))  # Refuses what its process would.
    x = experiment.initial_model()
    attackers = settings.workers - settings.honest
    if not experiment.chain.robust:
        log.warning("this run has no guarantee: one worker can move the mean anywhere")
    elif attackers > experiment.tolerate:
        log.warning(
            "this run has no guarantee: %d attackers, and tolerate is %d", attackers, experiment.tolerate
        )
    workers, quorum = settings.workers, experiment.chain.quorum(settings.workers, experiment.tolerate)
    if quorum > workers - experiment.tolerate:
        log.warning(
            "attackers can halt this run by leaving, though not spoil it: "
            "to tolerate %d, a round needs %d of the %d workers",
            *(experiment.tolerate, quorum, workers),
        )
    return experiment, x


async def _conduct(server: "Server", training: Training) -> Summary:
    # A connection takes two descriptors, and the soft limit is often 1024.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for number in SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, server.interrupt)
    summary = await server.run(training)
    # gRPC's tasks for the last calls outlive its stop, and print tracebacks if the loop's end cancels them.
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(tasks, timeout=2)
    return summary


@contextmanager
def _on_signals(action: Callable[[], None]) -> Iterator[None]:
    numbers = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = [signal.signal(number, lambda *_: action()) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler or signal.SIG_DFL)
