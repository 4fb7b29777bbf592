"""Being the server of workers that are started elsewhere."""

import asyncio
import logging
from contextlib import nullcontext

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


def serve(job: Job, address: str, keys: Keys | None, metrics: str | None, pace: float) -> Summary:
    """With no keys, anyone may connect."""
    from byzwire.common.wire.prometheus import exporting  # Slow to import
    from byzwire.server.monitoring.metrics import RunCollector

    authenticator = Authenticator(job.settings.workers, keys.token if keys else None)
    secret = Streams(keys.read(SECRET)) if keys else Streams.from_seed(job.settings.seed)
    credentials = grpc.ssl_server_credentials([keys.server_pair()]) if keys else None
    experiment, model = job.prepare("server")
    plan = experiment.plan

    async def main() -> Summary:
        listener = Listener(plan, address, authenticator, credentials)
        with exporting(metrics) if metrics else nullcontext() as registry, job.folder(experiment) as folder:
            warm_up_server(plan)
            host, need = address.rpartition(":")[0], size_text(plan.server_bytes)
            log.info("listening on %s:%d; the model needs %s", host, listener.port, need)
            with job.watch() as watcher:
                coordinator = Coordinator(plan, model, secret, folder, job.started, watcher)
                if not registry:
                    return await conduct(listener, coordinator, pace)
                registry.register(collector := RunCollector(coordinator))
                summary = await conduct(listener, coordinator, pace)
                collector.await_last_scrape()
                return summary

    allow_many_files()
    return asyncio.run(main())


async def conduct(listener: Listener, coordinator: Coordinator, pace: float = 0.0) -> Summary:
    for number in SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, listener.waiter.interrupt)
    summary = await listener.run(coordinator, pace)
    # gRPC's tasks for the last calls outlive its stop, and print tracebacks if the loop's end cancels them.
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(tasks, timeout=2)
    return summary
