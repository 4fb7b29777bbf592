"""Being the server of workers that are started elsewhere."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack

import grpc

from byzwire.common.memory import size_text
from byzwire.common.numerics import Streams
from byzwire.common.storage.keys import SECRET, Keys
from byzwire.common.storage.results import Summary
from byzwire.runtime.job import Job
from byzwire.runtime.processes import SIGNALS, allow_many_files
from byzwire.runtime.warm_up import warm_up_server
from byzwire.server.coordinator import Coordinator
from byzwire.server.transport.authentication import Authenticator
from byzwire.server.transport.listener import Listener

log = logging.getLogger(__name__)


class Host:
    """With no keys, anyone may connect."""

    def __init__(
        self, job: Job, address: str, keys: Keys | None, metrics: str | None, pace: float = 0.0
    ) -> None:
        self._job, self._address, self._metrics, self._pace = job, address, metrics, pace
        self._authenticator = Authenticator(job.settings.workers, keys.token if keys else None)
        self._secret = Streams(keys.read(SECRET)) if keys else Streams.from_seed(job.settings.seed)
        self._credentials = grpc.ssl_server_credentials([keys.server_pair()]) if keys else None
        self._experiment, self.model = job.prepare("server")
        self._listener: Listener | None = None
        allow_many_files()

    def interrupt(self) -> None:
        """For the loop that runs it."""
        assert self._listener
        self._listener.waiter.interrupt()

    async def run(self, signals: Sequence[int] = ()) -> Summary:
        from byzwire.common.wire.prometheus import exporting  # Slow to import
        from byzwire.server.monitoring.metrics import RunCollector

        job, plan = self._job, self._experiment.plan
        self._listener = listener = Listener(plan, self._address, self._authenticator, self._credentials)
        async with AsyncExitStack() as held:
            held.push_async_callback(listener.close)  # A program that goes on may want the port again.
            registry = held.enter_context(exporting(self._metrics)) if self._metrics else None
            folder = held.enter_context(job.folder(self._experiment))
            warm_up_server(plan)
            host, need = (
                self._address.rpartition(":")[0],
                size_text(self._experiment.memory(plan.server_vectors)),
            )
            log.info("listening on %s:%d; the model needs %s", host, listener.port, need)
            watcher = held.enter_context(job.watch())
            coordinator = Coordinator(plan, self.model, self._secret, folder, job.started, watcher)
            if not registry:
                return await conduct(listener, coordinator, self._pace, signals)
            registry.register(collector := RunCollector(coordinator))
            summary = await conduct(listener, coordinator, self._pace, signals)
            collector.await_last_scrape()
            return summary


def serve(job: Job, address: str, keys: Keys | None, metrics: str | None, pace: float) -> Summary:
    return asyncio.run(Host(job, address, keys, metrics, pace).run(SIGNALS))


async def conduct(
    listener: Listener, coordinator: Coordinator, pace: float = 0.0, signals: Sequence[int] = SIGNALS
) -> Summary:
    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, listener.waiter.interrupt)
    summary = await listener.run(coordinator, pace)
    # gRPC's tasks for the last calls outlive its stop, and print tracebacks if the loop's end cancels them.
    if signals and (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
        await asyncio.wait(tasks, timeout=2)
    return summary
