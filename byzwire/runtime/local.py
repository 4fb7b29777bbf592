"""A run over gRPC on this machine, with a process per honest worker and per group of attackers.

They are forked once the launcher has the data and the kernels, and before it starts gRPC. So they import,
parse and compile nothing, and they share the data's memory. For a GPU they are forked first, and each loads
the model itself: building it may start CUDA, which no child could then use.
"""

import asyncio
import logging
import os
import secrets
import signal
from contextlib import ExitStack

from byzwire.common.errors import InputError, RunError
from byzwire.common.memory import require_memory
from byzwire.common.storage.results import Summary
from byzwire.runtime.experiment import Experiment
from byzwire.runtime.job import Job
from byzwire.runtime.processes import FORK, allow_many_files, end_with_parent, kill_children
from byzwire.runtime.serving import conduct
from byzwire.runtime.warm_up import warm_up_model, warm_up_server
from byzwire.runtime.workers import make_workers
from byzwire.server.coordinator import Coordinator
from byzwire.server.transport.authentication import Authenticator
from byzwire.server.transport.listener import Listener
from byzwire.worker.client import Client, take_part
from byzwire.worker.connection import Route

_PROCESS_BYTES = 25 * 10**6  # What a forked worker does not share with the launcher, apart from its vectors.


def run_locally(job: Job) -> Summary:
    """This process must never have used gRPC or other threads."""
    settings = job.settled
    groups = [range(w, w + 1) for w in range(settings.honest)] + [ids for ids, _ in settings.groups()]
    what = f"a run of {len(groups)} worker processes"
    require_memory(len(groups) * _PROCESS_BYTES, what, "use --simulate", in_one_process=0)
    tokens = [secrets.token_hex(32) for _ in range(settings.workers)]

    def work(ids: range, loaded: Experiment | None) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the server leads.
        end_with_parent()
        logging.getLogger("byzwire").setLevel(logging.ERROR)  # The server reports the same events.
        try:
            experiment = loaded or Experiment(settings, local=True)
            workers = make_workers(experiment, ids, job.folder(experiment).worker_store)
            address = f"127.0.0.1:{int.from_bytes(os.read(port_pipe[0], 2))}"
            clients = [Client(one, Route(address, tokens[one.worker])) for one in workers]
            asyncio.run(take_part(clients, [signal.SIGTERM]))
        except Exception as error:
            os.write(fault_pipe[1], f"worker {ids[0]}: {error}"[:1000].encode() + b"\n")
            if not isinstance(error, InputError | RunError):
                raise

    def fork_workers(loaded: Experiment | None) -> None:
        allow_many_files()
        for ids in groups:
            try:
                FORK.Process(target=work, args=[ids, loaded]).start()
            except OSError as error:
                raise RunError(f"cannot start worker {ids[0]}: {error.strerror}; try --simulate") from None

    def fail(listener: Listener, coordinator: Coordinator) -> None:
        """A worker's error is the run's, or an attack that crashed would pass for one that was beaten."""
        fault = os.read(fault_pipe[0], 1 << 16).partition(b"\n")[0].decode()
        if not coordinator.status:
            coordinator.end("failed", fault)
            listener.waiter.interrupt()

    async def main() -> Summary:
        listener = Listener(plan, "127.0.0.1:0", Authenticator(len(tokens), tokens.__getitem__))
        os.write(port_pipe[1], listener.port.to_bytes(2) * len(groups))
        with job.watch() as watcher:
            coordinator = Coordinator(plan, model, plan.streams, folder, job.started, watcher)
            asyncio.get_running_loop().add_reader(fault_pipe[0], fail, listener, coordinator)
            return await conduct(listener, coordinator)

    with ExitStack() as cleanup:
        port_pipe, fault_pipe = os.pipe(), os.pipe()
        for descriptor in (*port_pipe, *fault_pipe):
            cleanup.callback(os.close, descriptor)
        cleanup.callback(kill_children)
        if forks_first := getattr(settings.model, "device", "cpu") != "cpu":
            fork_workers(None)
        experiment, model = job.prepare("run")
        plan, folder = experiment.plan, cleanup.enter_context(job.folder(experiment))
        cleanup.callback(kill_children)  # While the folder is still locked.
        warm_up_model(experiment)
        warm_up_server(plan)
        if not forks_first:
            fork_workers(experiment)
        return asyncio.run(main())
