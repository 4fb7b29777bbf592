"""The sending side of a stream, at either end: a queue of frames, paced by the receiver's acks.

gRPC's window is wide, so that a long link can be filled. On a thin link that much data would take minutes to
cross, and the pings behind it would time out. So the receiver sends an ack for each chunk's worth of bytes,
and the sender keeps only a few seconds of data under way.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from operator import length_hint

from byzwire.common.wire.frames import ACK
from byzwire.common.wire.grpc_options import CHUNK_BYTES, Timing

_THINNEST_LINK = 20_000  # Bytes a second.
_CHUNKS_TO_JUDGE_BY = 24


class _AckCounter:
    """Both ends count the same frames, and so agree on which of them get an ack."""

    def __init__(self) -> None:
        self._bytes = 0

    def is_acked(self, frame: bytes) -> bool:
        self._bytes += len(frame)
        if self._bytes < CHUNK_BYTES:
            return False
        self._bytes = 0
        return True


class Outbox:
    """`count` is told the length of each frame that is written, signals aside."""

    def __init__(
        self, write: Callable[[bytes], Awaitable[None]], count: Callable[[int], None], timing: Timing
    ) -> None:
        self._seconds_under_way = timing.ping_timeout / 15
        self._write = write
        self._count = count
        self._queue: deque[Iterator[bytes]] = deque()
        self._signals: deque[bytes] = deque()
        self._sent, self._received = _AckCounter(), _AckCounter()
        self._unacked: deque[tuple[float, float]] = deque()  # When it left, and the chunks then under way.
        self._rate = 0.0  # In chunks a second, as the latest ack showed, or as guessed.
        self._moved_at, self._last_length = 0.0, 0  # Of the latest write or ack; and of the latest write.
        self._chunks_in, self._first_in_at = 0, 0.0
        self._chunks_put = self._chunks_left = (
            0  # Of the latest `put`; and those of all that are not written.
        )
        self._woken = asyncio.Event()

    @property
    def queued(self) -> int:
        return len(self._queue)

    @property
    def arrives_by(self) -> float:
        """When the frame that is crossing should be there. A proxy's buffers may hide its progress."""
        length = CHUNK_BYTES if self._unacked else self._last_length
        return self._moved_at + length / max(self._rate * CHUNK_BYTES / 2, _THINNEST_LINK)

    @property
    def delivered(self) -> float:
        """The share of the latest frames that has arrived, as far as the acks tell."""
        return (
            max(0.0, 1 - (self._chunks_left + len(self._unacked)) / self._chunks_put)
            if self._chunks_put > 1
            else 1.0
        )

    def put(self, frames: Iterable[bytes]) -> None:
        self._chunks_put = length_hint(frames)
        self._chunks_left += self._chunks_put
        self._queue.append(iter(frames))
        self._woken.set()

    def signal(self, frame: bytes) -> None:
        """Send a signal, ahead of the queue."""
        self._signals.append(frame)
        self._woken.set()

    def clear(self) -> None:
        self._queue.clear()
        self._chunks_left = 0

    def take_ack(self, frame: bytes) -> bool:
        """Whether `frame`, which has just arrived, is an ack that was due."""
        if frame != ACK or not self._unacked:
            return False
        left, chunks = self._unacked.popleft()
        self._moved_at = time.monotonic()
        self._rate = chunks / max(self._moved_at - left, 1e-6)
        self._woken.set()
        return True

    def acknowledge(self, frame: bytes) -> None:
        """Note a frame from the other end that is not a signal."""
        if not self._received.is_acked(frame):
            return
        self.signal(ACK)
        self._chunks_in += 1
        if self._chunks_in == 1:
            self._first_in_at = time.monotonic()
        elif self._chunks_in == _CHUNKS_TO_JUDGE_BY and not self._rate:
            # A first guess saves a round trip. It is a cautious one, since many links are thinner one way.
            self._rate = self._chunks_in / max(time.monotonic() - self._first_in_at, 1e-6) / 4

    async def run(self) -> None:
        """Write for as long as the stream lasts. gRPC allows one write at a time, so no one else may."""
        while True:
            if self._signals:
                await self._write(self._signals.popleft())
            elif self._queue and len(self._unacked) < max(1, self._rate * self._seconds_under_way):
                await self._write_next()
            else:
                self._woken.clear()
                await self._woken.wait()

    async def _write_next(self) -> None:
        if (frame := next(self._queue[0], None)) is None:
            self._queue.popleft()
            return
        self._moved_at, self._last_length = time.monotonic(), len(frame)
        self._chunks_left = max(0, self._chunks_left - 1)
        if self._sent.is_acked(frame):
            self._unacked.append((self._moved_at, len(self._unacked) + len(frame) / CHUNK_BYTES))
        self._count(len(frame))
        await self._write(frame)
