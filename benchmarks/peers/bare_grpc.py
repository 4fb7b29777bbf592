"""A vector down and a vector up, in 1 MiB messages, over grpcio with its default settings.

bare_grpc.py server PORT BYTES
bare_grpc.py client PORT BYTES
"""

import asyncio
import sys

import grpc

role, address, size = sys.argv[1], f"127.0.0.1:{sys.argv[2]}", int(sys.argv[3])
CHUNKS = [bytes(min(1 << 20, size - at)) for at in range(0, size, 1 << 20)]


async def serve():
    done = asyncio.Event()

    async def exchange(_requests, context):
        await context.read()
        for chunk in CHUNKS:
            await context.write(chunk)
        for _ in CHUNKS:
            await context.read()
        done.set()

    server = grpc.aio.server()
    methods = {"Exchange": grpc.stream_stream_rpc_method_handler(exchange)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Bare", methods)])
    server.add_insecure_port(address)
    await server.start()
    await done.wait()
    await server.stop(1)


async def call():
    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        stream = channel.stream_stream("/Bare/Exchange")(wait_for_ready=True)
        await stream.write(b"hello")
        for _ in CHUNKS:
            await stream.read()
        for chunk in CHUNKS:
            await stream.write(chunk)
        await stream.code()


asyncio.run(serve() if role == "server" else call())
