"""A loopback proxy that gives each connection a link of its own: long, thin, flaky or frozen.

    python tests/support/proxy.py PORT TARGET_PORT [--rtt MS] [--mbit RATE]

As a program, it prints the rate of each direction of a connection that carried a megabyte, once that ends.
"""

import argparse
import asyncio
import math
import time
from contextlib import suppress

_BULK = 2000  # Bytes in one read, above which they are part of a vector.


class Proxy:
    """`tunnels` makes it an HTTP proxy, which takes a CONNECT for any host to the one port."""

    def __init__(self, port, bytes_per_second=math.inf, *, rtt=0.0, tunnels=False, listen=0, report=None):
        self.port, self.rate, self._rtt, self._tunnels = port, bytes_per_second, rtt, tunnels
        self._listen, self._report = listen, report
        self.up = self.down = self.connections = 0
        self.frozen = False  # It lets nothing more through.
        self.cut_after = math.inf  # It resets a connection that has carried so many bytes one way.
        self.requests = []
        self.most_under_way = {"up": 0, "down": 0}
        self._taken = {"up": 0, "down": 0}
        self._writers = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", self._listen, limit=1 << 20)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _connect(self, reader, near):
        self.connections += 1
        with suppress(OSError, asyncio.CancelledError, asyncio.IncompleteReadError):
            if self._tunnels:
                self.requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
                near.write(b"HTTP/1.1 200 OK\r\n\r\n")
            far_reader, far = await asyncio.open_connection("127.0.0.1", self.port, limit=1 << 20)
            self._writers |= {near, far}
            await asyncio.gather(self._carry(reader, far, "up"), self._carry(far_reader, near, "down"))
            self._writers -= {near, far}
        near.close()

    async def _carry(self, reader, writer, direction):
        wire, bulk = asyncio.Queue(), []
        arrival = asyncio.create_task(self._arrive(wire, writer, direction))
        busy_until = 0
        with suppress(OSError):
            while data := await reader.read(int(min(1 << 18, self.rate / 20))):
                now = time.monotonic()
                busy_until = max(busy_until, now) + len(data) / self.rate
                wire.put_nowait((busy_until + self._rtt / 2, data))
                self._taken[direction] += len(data)
                under_way = self._taken[direction] - getattr(self, direction)
                self.most_under_way[direction] = max(self.most_under_way[direction], under_way)
                if self._report and len(data) > _BULK:
                    bulk.append((now, busy_until + self._rtt / 2, len(data)))
                await asyncio.sleep(busy_until - now - 0.05)
        wire.put_nowait(None)
        await arrival
        if (size := sum(count for *_, count in bulk) / 1e6) > 1:
            self._report(f"{direction} {size:.1f} MB at {size / (bulk[-1][1] - bulk[0][0]):.2f} MB/s")

    async def _arrive(self, wire, writer, direction):
        carried = 0
        with suppress(OSError):
            while item := await wire.get():
                due, data = item
                await asyncio.sleep(due - time.monotonic())
                if (carried := carried + len(data)) > self.cut_after:
                    self.cut()
                elif not self.frozen and not writer.is_closing():
                    setattr(self, direction, getattr(self, direction) + len(data))
                    writer.write(data)
                    await writer.drain()
        writer.close()


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("port", type=int)
    parser.add_argument("target", type=int)
    parser.add_argument("--rtt", type=float, default=0)
    parser.add_argument("--mbit", type=float, default=math.inf)
    given = parser.parse_args()
    options = {"rtt": given.rtt / 1000, "listen": given.port, "report": lambda line: print(line, flush=True)}
    async with Proxy(given.target, given.mbit * 1e6 / 8, **options):
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
