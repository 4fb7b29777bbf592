"""The gRPC service: from a new call to a joined worker, and from its frames to the rounds."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator

import grpc

from byzwire.common.errors import ProtocolError, RunError
from byzwire.common.wire.frames import GOODBYE, steps_in
from byzwire.common.wire.grpc_options import Timing
from byzwire.proto.byzwire_pb2 import Down, Stop
from byzwire.server.coordinator import Coordinator
from byzwire.server.deadlines import Activity
from byzwire.server.transport.authentication import Authenticator
from byzwire.server.transport.sockets import Sockets
from byzwire.server.transport.stream import Context, Stream

_PARTING_FRAMES = 64
_FREE_CALLS = 3  # An id that calls more often than this is made to wait, twice as long each time.
_LONGEST_PAUSE = 2.0
_SECONDS_TO_FORGET_A_CALL = 1.0

Notify = Callable[[], None]

log = logging.getLogger(__name__)


class Service:
    """An id has at most three streams: one on its way in, one joined, and one on its way out."""

    def __init__(
        self,
        coordinator: Coordinator,
        authenticator: Authenticator,
        port: int,
        timing: Timing,
        changed: Notify,
    ):
        self._coordinator, self._rounds, self._meters = coordinator, coordinator.rounds, coordinator.meters
        self.authenticator, self.timing, self._changed = authenticator, timing, changed
        self._arriving: dict[int, Stream] = {}
        self.joined: dict[int, Stream] = {}
        self._leaving: dict[int, Stream] = {}
        self._calls: dict[int, tuple[float, float]] = {}
        self._back_by: dict[int, float] = {}  # For those whose connection is lost.
        self._farewell: bytes | None = None
        self._refusals = 0
        self.rows_lock = asyncio.Lock()  # Held while a thread reads the rows, which no frame may then change.
        self._sockets = Sockets(port)
        coordinator.meters.read_sockets = self._sockets.read

    async def exchange(self, _requests: object, context: Context) -> None:
        worker = self.authenticator.identify(context.invocation_metadata() or ())
        if worker is None:
            self._note_refusal(f"a call from {context.peer()} has no valid id and token")
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "unknown id, or a wrong or revoked token")
            return
        stream = Stream(context, self.timing, self._meters.message, self._meters.by_worker[worker].message)
        writer = asyncio.create_task(stream.write_queued())
        try:
            _take_place(self._arriving, worker, stream)
            await asyncio.sleep(self._pause(worker))  # First, so that a flood of calls costs little.
            stream.tap = self._sockets.tap(context.peer(), worker)
            await stream.until_evicted(self._converse(worker, stream))
        except asyncio.CancelledError:
            if not stream.evicted:  # gRPC ends a call only if its handler returns.
                raise
        finally:
            writer.cancel()
            if self.joined.get(worker) is stream and self._rounds.members[worker].connection:
                if not self._rounds.members[worker].left:
                    self._back_by[worker] = time.monotonic() + self.timing.reconnect
                if not self._farewell:
                    self._rounds.leave(worker)
            for streams in (self._arriving, self.joined, self._leaving):
                if streams.get(worker) is stream:
                    del streams[worker]
            stream.evict()
            if stream.tap:
                self._sockets.retire(stream.tap)
            self._changed()

    def say_farewell(self, frame: bytes) -> None:
        """Send the Stop to every worker, and to any that still arrives. The rounds hear no more."""
        self._farewell = frame
        for worker, stream in self.joined.items():
            if self._coordinator.hands_out:
                self._rounds.hand_out(worker)
                stream.outbox.put([frame])
            else:
                stream.send_stop(frame)

    def activity(self, workers: Iterable[int]) -> Iterator[Activity]:
        sockets = self._sockets.read()
        for worker in workers:
            session, flow = self._rounds.members[worker].session, self._meters.by_worker[worker].message
            flow = sockets.get(worker, flow) if sockets else flow
            stream = self.joined.get(worker)
            yield Activity(
                worker,
                request=(session.id, session.sent),
                moved=flow.up + flow.down,
                heard_at=stream.heard_at if stream else -math.inf,
                arrives_by=stream.outbox.arrives_by if stream else -math.inf,
                back_by=math.inf if stream else self._back_by.get(worker, -math.inf),
                stuck=session.stuck,
            )

    def expected_back(self) -> bool:
        """Whether a worker has only just lost its connection."""
        now = time.monotonic()
        return bool(self._leaving) or any(now < deadline for deadline in self._back_by.values())

    def all_have_left(self) -> bool:
        return not self.joined and not self.expected_back()

    def evict_all(self) -> None:
        for streams in (self._arriving, self.joined, self._leaving):
            for stream in list(streams.values()):
                stream.evict()

    def patrol(self) -> None:
        """Throw out revoked workers, and crowds of connections that carry none."""
        self._sockets.thin_crowd()
        for worker, stream in list(self.joined.items()):
            if self.authenticator.identify(stream.metadata) != worker:
                log.warning("worker %d is shut out, since its token was revoked", worker)
                self._rounds.expel(worker)

    async def _converse(self, worker: int, stream: Stream) -> None:
        if await self._admit(worker, stream):
            await self._listen(worker, stream)
        for _ in range(_PARTING_FRAMES):  # A dismissed worker hangs up once it has read why.
            if self._leaving.get(worker) is not stream or await stream.read() in (None, GOODBYE):
                break

    async def _admit(self, worker: int, stream: Stream) -> bool:
        with stream.deadline(self.timing.hello):
            frame = await stream.read()
        if frame is None:
            return False
        del self._arriving[worker]
        try:
            hello = self._rounds.check_hello(frame)
            if hello.describe:
                self._dismiss(worker, stream, self._coordinator.describe())
                if worker not in self.joined:  # It is about to join, which a run at its end waits for.
                    self._back_by[worker] = time.monotonic() + self.timing.reconnect
                return False
        except ProtocolError as error:
            self._note_refusal(f"worker {worker} cannot join: {error}")
            self._dismiss(worker, stream, _stop(Stop.REFUSED, str(error)))
            return False
        self._back_by.pop(worker, None)
        if self._farewell and not self._coordinator.hands_out:
            self._dismiss(worker, stream, _stop(Down.FromString(self._farewell).stop.reason))
            return False
        if stale := self.joined.get(worker):
            why = f"another process has connected as worker {worker}"
            self._dismiss(worker, stale, _stop(Stop.REPLACED, why))
        self.joined[worker] = stream
        stream.heard_at = -math.inf  # A Hello is no progress.
        self._rounds.join(worker, hello, stream)
        if self._farewell:
            self._rounds.hand_out(worker)
            stream.outbox.put([self._farewell])
        self._changed()
        return True

    async def _listen(self, worker: int, stream: Stream) -> None:
        member, since, signals = self._rounds.members[worker], time.monotonic(), 0
        while (frame := await stream.read()) is not None:
            if self.rows_lock.locked():
                async with self.rows_lock:
                    pass
            if member.connection is not stream:
                return
            if frame == GOODBYE and member.left and not self._farewell:
                return
            if self._farewell:
                if frame == GOODBYE:
                    member.connection = None
                    return
            elif (steps := steps_in(frame)) is not None and signals < self._most_signals(since):
                signals += 1  # Many more than were asked for are a flood, and the rounds reject them.
                member.session.fruitless, member.steps = 0, steps
            else:
                self._deliver(worker, stream, frame)

    def _most_signals(self, since: float) -> float:
        return 2 + 2 * (time.monotonic() - since) / self._rounds.working_every

    def _deliver(self, worker: int, stream: Stream, frame: bytes) -> None:
        member, awaited = self._rounds.members[worker], worker in self._rounds.awaited
        accepted, arrived = member.accepted, self._meters.lap("waiting")
        try:
            with self._coordinator.plan.blaming:
                self._rounds.receive(worker, frame)
        except RunError as error:
            self._coordinator.fail(error)
        self._meters.lap("decoding")
        if member.accepted > accepted:
            self._meters.count_reply(worker, arrived - stream.sent_at, awaited=awaited)
        self._changed()

    def _dismiss(self, worker: int, stream: Stream, stop: bytes) -> None:
        _take_place(self._leaving, worker, stream)
        stream.send_stop(stop)
        stream.evict_in(self.timing.farewell)

    def _pause(self, worker: int) -> float:
        now = asyncio.get_running_loop().time()
        count, last = self._calls.get(worker, (0, now))
        count = min(max(0, count - (now - last) / _SECONDS_TO_FORGET_A_CALL) + 1, 16)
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
