"""Workers that try to exhaust the memory of a real server on loopback."""

import asyncio
from collections import deque
from contextlib import AsyncExitStack, suppress

import grpc
import psutil

from byzwire.common.wire import grpc_options
from byzwire.proto.byzwire_pb2 import Up
from byzwire.runtime.workers import make_workers
from support.experiments import prepare, quadratic, write_toml
from support.network import STREAM_ENDED, raw_call
from support.processes import free_address, rounds_done, until


def megabytes(process):
    return psutil.Process(process.pid).memory_info().rss / 1e6


async def flood_messages(address, worker, hello):
    frame = Up(chunk=bytes(1 << 20)).SerializeToString()
    for _ in range(10_000):
        async with raw_call(address, worker) as call:
            with suppress(*STREAM_ENDED):
                await call.write(hello)
                for _ in range(10_000):
                    await call.write(frame)


async def stuff(call, hello):
    with suppress(*STREAM_ENDED):
        for frame in (hello, *[bytes(1 << 20)] * 32):
            await call.write(frame)


async def flood_connections(address, worker, hello):
    held = deque()
    try:
        for _ in range(20_000):
            stack = AsyncExitStack()
            call = await stack.enter_async_context(raw_call(address, worker))
            held.append((stack, asyncio.create_task(stuff(call, hello))))
            await asyncio.sleep(0.002)
            if len(held) > 100:
                await held.popleft()[0].aclose()
    finally:
        for stack, _ in held:
            await stack.aclose()


async def flood_as_a_stranger(address, worker, hello):
    await flood_connections(address, "nobody", hello)


async def flood_one_connection(address, worker, hello):
    for _ in range(1000):
        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            method = channel.stream_stream(f"/{grpc_options.SERVICE}/{grpc_options.METHOD}")
            calls = [method(metadata=((grpc_options.WORKER_KEY, str(worker)),)) for _ in range(200)]
            await asyncio.wait([asyncio.create_task(stuff(call, hello)) for call in calls], timeout=2)


async def never_read(address, worker, hello):
    for _ in range(100):
        async with raw_call(address, worker) as call:
            with suppress(*STREAM_ENDED):
                await call.write(hello)
            await asyncio.sleep(5)


def endure(processes, abuse, seconds, dim=300_000):
    """The server's megabytes before and while three of ten workers abuse it, and its rounds meanwhile."""
    table = quadratic(dim, "byz-ef21", k=3000, workers=10, defense={"tolerate": 3}, rounds=10**6)
    table["method"]["step"] = "auto"
    file = write_toml(
        processes.folder / "x.toml", table | {"eval_every": 10, "join_timeout": 3, "grace": 0.1}
    )
    hello, out = make_workers(prepare(table), [0])[0].hello(), processes.folder / "out"
    address = free_address()
    processes.worker(file, address, range(7), "--insecure").expect("waits for the server")
    server, _ = processes.server(file, "--insecure", listen=address)
    until(lambda: rounds_done(out) >= 30)
    before, start, sizes = megabytes(server), rounds_done(out), []

    async def main():
        abusers = [asyncio.create_task(abuse(address, worker, hello)) for worker in (7, 8, 9)]
        for _ in range(10 * seconds):
            await asyncio.sleep(0.1)
            sizes.append(megabytes(server))
        assert not any(abuser.done() for abuser in abusers)
        return rounds_done(out) - start

    rounds = asyncio.run(main())
    assert "Traceback" not in server.output, server.output
    return before, sizes, rounds
