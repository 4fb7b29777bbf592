import asyncio

from byzwire.common.wire.grpc_options import Timing
from byzwire.server.monitoring.meters import Flow
from byzwire.server.transport.stream import Stream


class Context:
    def __init__(self):
        self.incoming = asyncio.get_running_loop().create_future()
        self.reading = asyncio.Event()

    def invocation_metadata(self):
        return ()

    async def write(self, frame):
        raise AssertionError("nothing was sent")

    async def read(self):
        self.reading.set()
        return await self.incoming


def test_an_eviction_ends_the_handler_without_cancelling_grpcs_read():
    """gRPC leaks the message of a cancelled read, which a worker could repeat at will."""

    async def main():
        context, streams = Context(), []

        async def handle():
            streams.append(Stream(context, Timing(), Flow()))
            await streams[0].until_evicted(streams[0].read())

        handler = asyncio.create_task(handle())
        await context.reading.wait()
        streams[0].evict()
        await asyncio.wait([handler])
        return handler.cancelled(), context.incoming.cancelled()

    assert asyncio.run(main()) == (True, False)
