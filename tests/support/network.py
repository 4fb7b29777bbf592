"""A real gRPC server inside the test's own event loop, with real or hand-driven workers."""

import asyncio
from contextlib import asynccontextmanager

import grpc

from byzwire.common.wire import grpc_options
from byzwire.common.wire.channel import channel_to
from byzwire.runtime.workers import make_workers
from byzwire.server.transport.authentication import Authenticator
from byzwire.server.transport.listener import Listener
from byzwire.worker.client import Client
from byzwire.worker.connection import Route
from support.experiments import prepare
from support.rig import coordinator_of


def token_of(worker):
    return f"token{worker}"


class Cluster:
    def __init__(self, experiment, coordinator, server, timing):
        self.experiment = experiment
        self.coordinator, self.server, self.rounds = coordinator, server, coordinator.rounds
        self.address = f"127.0.0.1:{server.port}"
        self.timing = timing
        self.clients, self.tasks = {}, {}
        self.done = asyncio.create_task(server.run(coordinator))

    def start(self, ids, address=None, attack=None):
        for participant in make_workers(self.experiment, list(ids), lambda _: None, attack):
            worker = participant.worker
            route = Route(address or self.address, token_of(worker), timing=self.timing)
            self.clients[worker] = Client(participant, route)
            self.tasks[worker] = asyncio.create_task(self.clients[worker].run())

    def hello(self, worker):
        return make_workers(self.experiment, [worker])[0].hello()

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.002)

    async def more_rounds(self, count):
        target = self.rounds.round + count
        await self.until(lambda: self.rounds.round >= target)

    async def stop(self):
        self.server.waiter.interrupt()
        return await self.done


@asynccontextmanager
async def cluster_of(table, timing=None, token=token_of, watcher=None):
    timing, earlier = timing or grpc_options.Timing(), asyncio.all_tasks()
    with coordinator_of(experiment := prepare(table), watcher) as coordinator:
        authenticator = Authenticator(experiment.settings.workers, token)
        server = Listener(experiment.plan, "127.0.0.1:0", authenticator, timing=timing)
        cluster = Cluster(experiment, coordinator, server, timing)
        try:
            yield cluster
        finally:
            for task in (cluster.done, *cluster.tasks.values()):
                task.cancel()
            await asyncio.gather(cluster.done, *cluster.tasks.values(), return_exceptions=True)
            # gRPC's last calls outlive its stop, and would report to this closed loop in the next test.
            if left := asyncio.all_tasks() - earlier:
                await asyncio.wait(left, timeout=1)


@asynccontextmanager
async def raw_call(address, worker, token=None, options=()):
    """A stream on a connection of its own, on which the test writes whatever it likes."""
    options = [*grpc_options.worker_options(grpc_options.Timing(), 1 << 20), *options]
    metadata = [(grpc_options.WORKER_KEY, str(worker))]
    if token != "":
        metadata.append((grpc_options.TOKEN_KEY, f"Bearer {token or token_of(worker)}"))
    async with channel_to(address, None, options) as channel:
        yield channel.stream_stream(f"/{grpc_options.SERVICE}/{grpc_options.METHOD}")(
            metadata=tuple(metadata)
        )


STREAM_ENDED = (grpc.aio.AioRpcError, grpc.aio.BaseError, asyncio.InvalidStateError)
