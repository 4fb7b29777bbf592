"""The gRPC service: from a new call to a seated worker, and from its frames to the rounds."""

import asyncio
import logging
from collections.abc import Callable

import grpc

from byzwire.common.errors import ProtocolError
from byzwire.common.wire.transport import Timing
from byzwire.proto.byzwire_pb2 import Down, Stop
from byzwire.server.admission import Gate
from byzwire.server.sockets import Sockets
from byzwire.server.stream import Context, Stream
from byzwire.server.training import Training

_STAGING_BYTES = 64 << 20
_PARTING_FRAMES = 64
_FREE_CALLS = 3  # An id that calls more often than this is made to wait, twice as long each time.
_LONGEST_PAUSE = 2.0
_CALM_SECONDS = 30.0

log = logging.getLogger(__name__)


class Service:
    """An id has at most three streams: one on its way in, one seated, and one on its way out."""

    def __init__(
        self, training: Training, gate: Gate, port: int, timing: Timing, changed: Callable[[], None]
    ):
        self._rounds = training.rounds
        self._meters = training.meters
        self._gate = gate
        self._timing = timing
        self._changed = changed
        self._arriving: dict[int, Stream] = {}
        self.seated: dict[int, Stream] = {}
        self._leaving: dict[int, Stream] = {}
        self._calls: dict[int, tuple[int, float]] = {}
        self._farewell: bytes | None = None
        self._refusals = 0
        self._sockets = Sockets(port)
        training.meters.read_sockets = self._sockets.read
        # More slots than `tolerate`, so that workers who stall inside a long reply cannot take them all.
        longest = training.experiment.context.uplink.longest
        self._staging = asyncio.Semaphore(max(training.experiment.tolerate + 2, _STAGING_BYTES // longest))

    async def exchange(self, _requests: object, context: Context) -> None:
        worker = self._gate.identify(context.invocation_metadata() or ())
        if worker is None:
            self._note_refusal(f"a call from {context.peer()} has no valid id and token")
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "unknown id, or a wrong or revoked token")
            return
        stream = Stream(context, self._meters.message, self._meters.links[worker].message)
        writer = asyncio.create_task(stream.write_queued())
        try:
            _take_place(self._arriving, worker, stream)
            await asyncio.sleep(self._pause(worker))  # First, so that a flood of calls costs little.
            stream.tap = self._sockets.tap(context.peer(), worker)
            if await self._admit(worker, stream):
                await self._listen(worker, stream)
            for _ in range(_PARTING_FRAMES):  # A dismissed worker hangs up once it has read why.
                if self._leaving.get(worker) is not stream or await stream.read() is None:
                    break
        except asyncio.CancelledError:
            if not stream.evicted:  # gRPC ends a call only if its handler returns.
                raise
        finally:
            writer.cancel()
            if self.seated.get(worker) is stream and not self._farewell:
                self._rounds.leave(worker)
            for streams in (self._arriving, self.seated, self._leaving):
                if streams.get(worker) is stream:
                    del streams[worker]
            stream.evict()
            if stream.tap:
                self._sockets.retire(stream.tap)
            self._changed()

    def say_farewell(self, frame: bytes) -> None:
        """Send the Stop to every worker, and to any that still arrives. The rounds hear no more."""
        self._farewell = frame
        for stream in self.seated.values():
            if not stream.send([frame]):
                stream.evict()

    def evict_all(self) -> None:
        for streams in (self._arriving, self.seated, self._leaving):
            for stream in list(streams.values()):
                stream.evict()

    def patrol(self) -> None:
        """Throw out revoked workers, and crowds of connections that carry none."""
        self._sockets.thin_crowd()
        for worker, stream in list(self.seated.items()):
            if self._gate.identify(stream.metadata) != worker:
                log.warning("worker %d is shut out, since its token was revoked", worker)
                stream.evict()

    async def _admit(self, worker: int, stream: Stream) -> bool:
        with stream.deadline(self._timing.hello):
            frame = await stream.read()
        if frame is None or stream.evicted:
            return False
        del self._arriving[worker]
        try:
            hello = self._rounds.check_hello(frame)
        except ProtocolError as error:
            self._note_refusal(f"worker {worker} cannot join: {error}")
            self._dismiss(worker, stream, _stop(Stop.REFUSED, str(error)))
            return False
        if self._farewell:
            self._dismiss(worker, stream, _stop(Down.FromString(self._farewell).stop.reason))
            return False
        if stale := self.seated.get(worker):
            if self._rounds.seats[worker].assembly:
                stale.evict()  # Or one id could hold two staging slots.
            self._dismiss(
                worker, stale, _stop(Stop.REPLACED, f"another process has connected as worker {worker}")
            )
        self.seated[worker] = stream
        self._rounds.join(worker, hello, stream)
        self._changed()
        return True

    async def _listen(self, worker: int, stream: Stream) -> None:
        seat = self._rounds.seats[worker]
        while self._deliver(worker, stream, await stream.read()):
            if seat.assembly:
                async with self._staging:
                    while seat.assembly and seat.connection is stream and not self._farewell:
                        with stream.deadline(self._timing.chunk):
                            if not self._deliver(worker, stream, await stream.read()):
                                return

    def _deliver(self, worker: int, stream: Stream, frame: bytes | None) -> bool:
        seat = self._rounds.seats[worker]
        if frame is None or seat.connection is not stream:
            return False
        if not self._farewell:
            accepted, arrived = seat.accepted, self._meters.lap("waiting")
            self._rounds.receive(worker, frame)
            self._meters.lap("decoding")
            if seat.accepted > accepted:
                self._meters.count_reply(worker, arrived - stream.sent_at)
            self._changed()
        return True

    def _dismiss(self, worker: int, stream: Stream, stop: bytes) -> None:
        _take_place(self._leaving, worker, stream)
        stream.send([stop])
        stream.evict_in(self._timing.farewell)

    def _pause(self, worker: int) -> float:
        now = asyncio.get_running_loop().time()
        count, last = self._calls.get(worker, (0, now))
        count = min(count + 1, 32) if now - last < _CALM_SECONDS else 1
        self._calls[worker] = count, now
        return min(_LONGEST_PAUSE, 0.01 * 2 ** (count - _FREE_CALLS)) if count > _FREE_CALLS else 0

    def _note_refusal(self, text: str) -> None:
        """Log the first few, then ever more rarely, since strangers can cause any number."""
        self._refusals += 1
        if self._refusals <= 16 or self._refusals.bit_count() == 1:
            log.warning("%s (refusal %d)", text, self._refusals)


def _take_place(streams: dict[int, Stream], worker: int, stream: Stream) -> None:
    if older := streams.get(worker):
        older.evict()
    streams[worker] = stream


def _stop(reason: Stop.Reason, detail: str = "") -> bytes:
    return Down(stop={"reason": reason, "detail": detail}).SerializeToString()
