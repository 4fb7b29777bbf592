"""A participant's connection to the server, which it remakes whenever it is lost."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

import grpc

from byzwire.common.errors import InputError, RunError
from byzwire.common.wire import frames, grpc_options
from byzwire.common.wire.broadcasts import Broadcast
from byzwire.common.wire.channel import channel_to, route_to
from byzwire.common.wire.grpc_options import Timing
from byzwire.common.wire.outbox import Outbox
from byzwire.proto.byzwire_pb2 import Down, Stop, Welcome
from byzwire.worker.participant import Participant
from byzwire.worker.session import Session

Call = grpc.aio.StreamStreamCall[bytes, bytes]

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
_SECONDS_PER_LINE = 10.0
LINGER_SECONDS = 3.0
STREAM_ENDED = (grpc.aio.AioRpcError, grpc.aio.BaseError, asyncio.InvalidStateError)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    address: str
    token: str | None = field(default=None, repr=False)
    certificate: bytes | None = None  # The server's. None: plaintext.
    patience: float = 300.0  # Seconds without a server, after which the worker gives up.
    timing: Timing = field(default_factory=Timing)


class Connection(ABC):
    """A subclass says where the replies are computed."""

    LOSS_LEVEL = logging.INFO  # At which a lost connection is logged.

    def __init__(self, participant: Participant, route: Route) -> None:
        self.participant = participant
        self.connected = False
        self.reconnect = True
        self.bytes_up = self.bytes_down = 0
        self._route = route
        self._session = Session(participant.plan.broadcasts, point=participant.algorithm.state.get("point"))
        self._unhandled = 0  # Events handed over, the one in hand included.
        self._outbox: Outbox | None = None  # That of the connection, once the server has welcomed it.
        self._stop: Stop | None = None

    async def _stay_connected(self) -> None:
        worker, route, clock = self.participant.worker, self._route, asyncio.get_running_loop().time
        heard, pause, reported, hello = clock(), _FIRST_PAUSE, False, self._hello()
        server = route_to(route.address)
        while True:
            cause = await self._converse(hello)
            if self._is_over() or not self.reconnect:
                return
            if self.connected:
                if not self._stop:
                    log.log(self.LOSS_LEVEL, "worker %d lost its connection: %s", worker, cause)
                heard, pause, reported, hello = clock(), _FIRST_PAUSE, False, self._hello()
                self.connected, self._stop = False, None
            elif clock() - heard > route.patience:
                raise RunError(f"worker {worker} gave up on {server} after {route.patience:g} s: {cause}")
            elif not reported:
                reported = True
                log.info("worker %d waits for the server at %s: %s", worker, server, cause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _hello(self) -> bytes:
        return self.participant.hello(self._session.id, self._session.received, self._session.point)

    def _is_over(self) -> bool:
        stop = self._stop
        if stop and stop.reason == Stop.REFUSED:
            raise InputError(f"the server refused worker {self.participant.worker}: {stop.detail}")
        if stop and stop.reason == Stop.REPLACED:
            raise RunError(stop.detail)
        return stop is not None and stop.reason == Stop.OVER

    async def _converse(self, hello: bytes) -> str:
        """One connection, from start to end. Returns why it ended."""
        worker, route = self.participant.worker, self._route
        async with self._channel() as channel:
            call = call_on(channel, worker, route)
            outbox = Outbox(call.write, self._count_written, route.timing)
            outbox.put([hello])
            writer = asyncio.create_task(_write(outbox))
            try:
                await self._listen(call, outbox)
            except STREAM_ENDED:
                return await cause_of_end(call, worker, route, first=not self._session.id)
            finally:
                self._outbox = None
                writer.cancel()
        return "the server closed the stream"

    async def _listen(self, call: Call, outbox: Outbox) -> None:
        reporter = None
        try:
            while isinstance(frame := await call.read(), bytes):
                if outbox.take_ack(frame):
                    continue
                outbox.acknowledge(frame)
                self.bytes_down += len(frame)
                self.connected = True
                event = self._session.read(frame)
                if isinstance(event, Down) and event.HasField("welcome"):
                    self._welcome(event, outbox)
                    reporter = reporter or asyncio.create_task(self._report_work(event.welcome, outbox))
                elif isinstance(event, Down) and event.HasField("stop"):
                    await self._take_leave(event, call, outbox)
                    return
                elif event:
                    self._hand_over(event)
        finally:
            if reporter:
                reporter.cancel()

    def _welcome(self, event: Down, outbox: Outbox) -> None:
        self._outbox = outbox
        if event.welcome.session == self._session.id:
            outbox.put(self._session.rest_of_reply(event.welcome))
        else:
            self._session = self._session.followed_by(event.welcome)
            self._hand_over(event)
        self._welcomed()

    async def _take_leave(self, event: Down, call: Call, outbox: Outbox) -> None:
        self._stop, self._outbox = event.stop, None
        outbox.clear()
        await self._before_goodbye(event)
        outbox.signal(frames.GOODBYE)
        with suppress(TimeoutError, *STREAM_ENDED):
            async with asyncio.timeout(LINGER_SECONDS):  # Hanging up at once could lose the goodbye.
                await call.code()

    async def _report_work(self, welcome: Welcome, outbox: Outbox) -> None:
        log_at = time.monotonic() + _SECONDS_PER_LINE
        while True:
            if self._unhandled:
                outbox.signal(frames.working(self.participant.algorithm.steps_taken))
            if time.monotonic() > log_at and (doing := self._doing(outbox)):
                log_at = time.monotonic() + _SECONDS_PER_LINE
                log.info("worker %d is %s", self.participant.worker, doing)
            await asyncio.sleep(welcome.working_every)

    def _doing(self, outbox: Outbox) -> str | None:
        algorithm, local_steps = self.participant.algorithm, self.participant.plan.method.steps_per_round
        if (share := self._session.arriving) is not None:
            return f"receiving the model: {share:.0%}"
        if outbox.delivered < 1:
            return f"sending its reply to round {algorithm.round}: {outbox.delivered:.0%}"
        if self._unhandled and algorithm.steps_taken:
            return f"at step {algorithm.steps_taken} of {local_steps} in round {algorithm.round}"
        return None

    @abstractmethod
    def _hand_over(self, event: Broadcast | Down) -> None:
        """Have the participant handle it, and count it in `_unhandled` until then."""

    @abstractmethod
    async def _before_goodbye(self, event: Down) -> None: ...

    def _welcomed(self) -> None:  # noqa: B027
        """A new connection is ready for signals."""

    def _reply(self, session: Session, reply: Iterable[bytes]) -> None:
        if reply and self.participant.delay:
            asyncio.get_running_loop().call_later(self.participant.delay, self._send, session, reply)
        elif reply:
            self._send(session, reply)

    def _send(self, session: Session, reply: Iterable[bytes]) -> None:
        session.reply = reply
        if self._outbox and session is self._session:
            self._outbox.put(reply)

    def _count_written(self, count: int) -> None:
        self.bytes_up += count

    def _channel(self) -> grpc.aio.Channel:
        """A new one for each attempt, so that gRPC's own growing back-off never applies."""
        route = self._route
        options = grpc_options.worker_options(route.timing, self.participant.plan.broadcasts.longest)
        return channel_to(route.address, route.certificate, options)


async def _write(outbox: Outbox) -> None:
    with suppress(*STREAM_ENDED):  # The reader hears of it too, and why.
        await outbox.run()


def call_on(channel: grpc.aio.Channel, worker: int, route: Route) -> Call:
    metadata = [(grpc_options.WORKER_KEY, str(worker))]
    if route.token:
        metadata.append((grpc_options.TOKEN_KEY, f"Bearer {route.token}"))
    method: Any = channel.stream_stream(f"/{grpc_options.SERVICE}/{grpc_options.METHOD}")
    return cast(Call, method(metadata=tuple(metadata)))


async def cause_of_end(call: Call, worker: int, route: Route, *, first: bool) -> str:
    """Raises if the server refused the token. `first` says that no call has got through yet."""
    cause = await call.details()
    if await call.code() == grpc.StatusCode.UNAUTHENTICATED:
        raise InputError(f"the server refused worker {worker}: {cause}") from None
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return "server.crt here is not that server's certificate; copy it again from the server's keys"
    if not route.certificate and first and "refused" not in cause:
        return f"{cause} (a server with keys takes no plaintext)"
    return cause
