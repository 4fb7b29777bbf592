"""The resident memory of a real server, over a long run and under workers that try to exhaust it."""

import asyncio
import time
from collections import deque
from contextlib import AsyncExitStack, suppress

import grpc
import psutil
import pytest

from byzwire.common.wire import transport
from byzwire.proto.byzwire_pb2 import Up
from byzwire.worker.participant import Participant
from support.experiments import prepare, quadratic, write_toml
from support.network import STREAM_ENDED, raw_call
from support.processes import rounds_done, until

SECONDS = 15


def megabytes(process):
    return psutil.Process(process.pid).memory_info().rss / 1e6


def test_memory_is_flat_over_fifty_thousand_rounds(processes, tmp_path):
    table = quadratic(300, k=30, workers=16, rounds=10**6, defense={"tolerate": 3})
    run, sizes = processes.start("run", write_toml(tmp_path / "x.toml", table), "--out", "out"), []
    for rounds in range(5000, 50_001, 5000):
        until(lambda rounds=rounds: time.sleep(0.2) or rounds_done(tmp_path / "out") >= rounds)
        sizes.append(round(megabytes(run), 1))
    print(f"\nMB at every 5,000 rounds: {sizes}")
    assert max(sizes) - sizes[0] < 3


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
        for frame in (hello, *[bytes(1 << 20)] * 4):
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


async def flood_one_connection(address, worker, hello):
    for _ in range(1000):
        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            method = channel.stream_stream(f"/{transport.SERVICE}/{transport.METHOD}")
            calls = [method(metadata=((transport.WORKER_KEY, str(worker)),)) for _ in range(200)]
            await asyncio.wait([asyncio.create_task(stuff(call, hello)) for call in calls], timeout=2)


async def never_read(address, worker, hello):
    for _ in range(100):
        async with raw_call(address, worker) as call:
            with suppress(*STREAM_ENDED):
                await call.write(hello)
            await asyncio.sleep(5)


@pytest.mark.parametrize("abuse", [flood_messages, flood_connections, flood_one_connection, never_read])
def test_memory_is_bounded_under_abuse(processes, tmp_path, abuse):
    table = quadratic(300_000, "byz-ef21", k=3000, workers=7, defense={"tolerate": 3}, rounds=10**6)
    file = write_toml(tmp_path / "x.toml", table | {"eval_every": 10, "join_timeout": 4, "grace": 0.1})
    hello, out = Participant(prepare(table), 0).hello(), tmp_path / "out"
    server, address = processes.server(file, "--insecure")
    processes.worker(file, address, range(4), "--insecure")
    until(lambda: rounds_done(out) >= 100)
    before, start, sizes = megabytes(server), rounds_done(out), []

    async def main():
        abusers = [asyncio.create_task(abuse(address, worker, hello)) for worker in (4, 5, 6)]
        for _ in range(10 * SECONDS):
            await asyncio.sleep(0.1)
            sizes.append(megabytes(server))
        assert not any(abuser.done() for abuser in abusers)

    asyncio.run(main())
    early, late = max(sizes[: len(sizes) // 2]), max(sizes[len(sizes) // 2 :])
    rounds = rounds_done(out) - start
    print(f"\n{abuse.__name__}: {before:.0f} MB, then peaks of {early:.0f} and {late:.0f}; {rounds} rounds")
    assert late < before + 150 and rounds > 100 and "Traceback" not in server.output
