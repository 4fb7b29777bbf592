"""One worker's gRPC stream, as a connection whose sends never block the rounds."""

import asyncio
import math
import time
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import grpc

from byzwire.common.wire.frames import is_signal
from byzwire.common.wire.grpc_options import Timing
from byzwire.common.wire.outbox import Outbox
from byzwire.server.monitoring.meters import Flow
from byzwire.server.transport.sockets import Tap

Context = grpc.aio.ServicerContext[bytes, bytes]

# A worker has read all of one request before it can answer it. So more than a few wait only for one that
# sends without reading.
_MAX_QUEUED = 8


def _count_written(flows: Iterable[Flow], count: int) -> None:
    for flow in flows:
        flow.down += count


class Stream:
    """Cancelling a gRPC read or write corrupts the stream, so a deadline evicts the whole stream instead."""

    def __init__(self, context: Context, timing: Timing, *flows: Flow) -> None:
        self.metadata: Any = context.invocation_metadata() or ()
        self.evicted = False
        self.tap: Tap | None = None
        self.sent_at = 0.0
        self.heard_at = -math.inf
        self._context = context
        self._flows = flows
        # No bound method here: a cycle would keep the call and its buffers until the next collection.
        self.outbox = Outbox(context.write, partial(_count_written, flows), timing)
        self._handler = asyncio.current_task()
        self._last_call: asyncio.TimerHandle | None = None

    def send(self, frames: list[bytes]) -> bool:
        if self.outbox.queued >= _MAX_QUEUED:
            return False
        self.outbox.put(frames)
        self.sent_at = time.monotonic()
        return True

    @property
    def delivered(self) -> float:
        return self.outbox.delivered

    def send_stop(self, frame: bytes) -> None:
        """In the place of whatever is still queued."""
        self.outbox.clear()
        self.outbox.put([frame])

    def evict(self) -> None:
        if not self.evicted:
            self.evicted = True
            if self._last_call:
                self._last_call.cancel()
            if self.tap:
                self.tap.cut()
            if self._handler and self._handler is not asyncio.current_task():
                self._handler.cancel()

    def evict_in(self, seconds: float) -> None:
        """Evict after `seconds`, whatever happens meanwhile."""
        self._last_call = self._last_call or asyncio.get_running_loop().call_later(seconds, self.evict)

    @contextmanager
    def deadline(self, seconds: float) -> Iterator[None]:
        timer = asyncio.get_running_loop().call_later(seconds, self.evict)
        try:
            yield
        finally:
            timer.cancel()

    async def until_evicted(self, reading: Coroutine[Any, Any, None]) -> None:
        """Run all that reads. It is shielded, since gRPC never frees a message for a cancelled read."""
        await asyncio.shield(reading)

    async def read(self) -> bytes | None:
        """The next frame but for acks, or None once the stream has ended, as an oversized message does."""
        with suppress(grpc.aio.BaseError):
            while not self.evicted and isinstance(frame := await self._context.read(), bytes):
                if self.evicted:
                    break
                self.heard_at = time.monotonic()
                if self.outbox.take_ack(frame):
                    continue
                if not is_signal(frame):
                    self.outbox.acknowledge(frame)
                    for flow in self._flows:
                        flow.up += len(frame)
                return frame
        return None

    async def write_queued(self) -> None:
        """Runs as a task of its own for as long as the stream lasts."""
        try:
            await self.outbox.run()
        except grpc.aio.BaseError:
            self.evict()
