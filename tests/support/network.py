"""A real gRPC server inside the test's own event loop, with real or hand-driven workers."""

import asyncio
from contextlib import asynccontextmanager

import grpc

from byzwire.common.wire import transport
from byzwire.common.wire.channel import channel_to
from byzwire.server.admission import Gate
from byzwire.server.network import Server
from byzwire.worker.client import Client, Route
from byzwire.worker.participant import Participant, host
from support.rig import training_of


def token_of(worker):
    return f"token{worker}"


class Cluster:
    def __init__(self, training, server, timing):
        self.training, self.server, self.rounds = training, server, training.rounds
        self.address = f"127.0.0.1:{server.port}"
        self.timing = timing
        self.clients, self.tasks = {}, {}
        self.done = asyncio.create_task(server.run(training))

    def start(self, ids, address=None, attack=None):
        for participant in host(self.training.experiment, list(ids), lambda _: None, attack):
            worker = participant.worker
            route = Route(address or self.address, token_of(worker), timing=self.timing)
            self.clients[worker] = Client(participant, route)
            self.tasks[worker] = asyncio.create_task(self.clients[worker].run())

    def hello(self, worker):
        return Participant(self.training.experiment, worker).hello()

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.002)

    async def more_rounds(self, count):
        target = self.rounds.round + count
        await self.until(lambda: self.rounds.round >= target)

    async def stop(self):
        self.server.interrupt()
        return await self.done


@asynccontextmanager
async def cluster_of(table, timing=None, token=token_of, watcher=None):
    timing = timing or transport.Timing()
    with training_of(table, watcher) as training:
        server = Server(
            training.experiment, "127.0.0.1:0", Gate(len(training.rounds.seats), token), timing=timing
        )
        cluster = Cluster(training, server, timing)
        try:
            yield cluster
        finally:
            for task in (cluster.done, *cluster.tasks.values()):
                task.cancel()
            await asyncio.gather(cluster.done, *cluster.tasks.values(), return_exceptions=True)


@asynccontextmanager
async def raw_call(address, worker, token=None, options=()):
    """A stream on a connection of its own, on which the test writes whatever it likes."""
    options = [*transport.worker_options(transport.Timing(), 1 << 20), *options]
    metadata = [(transport.WORKER_KEY, str(worker))]
    if token != "":
        metadata.append((transport.TOKEN_KEY, f"Bearer {token or token_of(worker)}"))
    async with channel_to(address, None, options) as channel:
        yield channel.stream_stream(f"/{transport.SERVICE}/{transport.METHOD}")(metadata=tuple(metadata))


STREAM_ENDED = (grpc.aio.AioRpcError, grpc.aio.BaseError, asyncio.InvalidStateError)
