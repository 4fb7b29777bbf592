"""A participant's connection to the server, which it remakes whenever it is lost."""

import asyncio
import logging
import signal
import time
from collections.abc import Coroutine, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import grpc

from byzwire.common.errors import InputError, ProtocolError, RunError
from byzwire.common.wire import frames, grpc_options
from byzwire.common.wire.broadcasts import Broadcast
from byzwire.common.wire.channel import channel_to, route_to
from byzwire.common.wire.grpc_options import Timing
from byzwire.common.wire.outbox import Outbox
from byzwire.proto.byzwire_pb2 import Down, Stop, Welcome
from byzwire.worker import steps
from byzwire.worker.participant import Participant
from byzwire.worker.session import Session

Call = grpc.aio.StreamStreamCall[bytes, bytes]

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
_LINGER_SECONDS = 3.0
_STREAM_ENDED = (grpc.aio.AioRpcError, grpc.aio.BaseError, asyncio.InvalidStateError)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    address: str
    token: str | None = field(default=None, repr=False)
    certificate: bytes | None = None  # The server's. None: plaintext.
    patience: float = 300.0  # Seconds without a server, after which the worker gives up.
    timing: Timing = field(default_factory=Timing)


class Client:
    """The connection and the computing are separate tasks, so that neither has to wait for the other."""

    def __init__(self, participant: Participant, route: Route) -> None:
        self.participant = participant
        self.connected = False
        self.reconnect = True
        self.bytes_up = self.bytes_down = 0
        self.compute_seconds = 0.0
        self.steps = steps.of_this_process()
        self._route = route
        self._session = Session(participant.plan.broadcasts)
        self._events: asyncio.Queue[tuple[Session, Broadcast | Down]] = asyncio.Queue()
        self._unhandled = 0  # Those, and the one in hand.
        self._outbox: Outbox | None = None  # That of the connection, once the server has welcomed it.
        self._stop: Stop | None = None

    async def run(self) -> None:
        """Take part until the run is over, or until the connection is lost and `reconnect` is False."""
        try:
            await _first_of(self._stay_connected(), self._compute())
        except ProtocolError as error:
            raise RunError(f"the server sent worker {self.participant.worker} {error}") from None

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
                    log.info("worker %d lost its connection: %s", worker, cause)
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
        return self.participant.hello(self._session.id, self._session.received)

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
        metadata = [(grpc_options.WORKER_KEY, str(worker))]
        if route.token:
            metadata.append((grpc_options.TOKEN_KEY, f"Bearer {route.token}"))
        async with self._channel() as channel:
            method: Any = channel.stream_stream(f"/{grpc_options.SERVICE}/{grpc_options.METHOD}")
            call: Call = method(metadata=tuple(metadata))
            outbox = Outbox(call.write, self._count_written, route.timing)
            outbox.put([hello])
            writer = asyncio.create_task(_write(outbox))
            try:
                await self._listen(call, outbox)
            except _STREAM_ENDED:
                if await call.code() == grpc.StatusCode.UNAUTHENTICATED:
                    raise InputError(f"the server refused worker {worker}: {await call.details()}") from None
                cause = await call.details()
                if not route.certificate and not self._session.id and "refused" not in cause:
                    return f"{cause} (a server with keys takes no plaintext)"
                return cause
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
            self._session = Session(self.participant.plan.broadcasts, event.welcome.session)
            self._hand_over(event)

    async def _take_leave(self, event: Down, call: Call, outbox: Outbox) -> None:
        self._stop, self._outbox = event.stop, None
        outbox.clear()
        if event.stop.checkpoint and not self._unhandled:  # In the middle of a step, it has none to give.
            self._hand_over(event)
            await self._events.join()
        outbox.signal(frames.GOODBYE)
        with suppress(TimeoutError, *_STREAM_ENDED):
            async with asyncio.timeout(_LINGER_SECONDS):  # Hanging up at once could lose the goodbye.
                await call.code()

    async def _report_work(self, welcome: Welcome, outbox: Outbox) -> None:
        while True:
            if self._unhandled:
                outbox.signal(frames.WORKING)
            await asyncio.sleep(welcome.working_every)

    def _hand_over(self, event: Broadcast | Down) -> None:
        steady = isinstance(event, Broadcast) and self.participant.is_steady(event)
        if steady and not self._unhandled and self.steps.need_no_thread:
            self._reply(self._session, self.steps.run_now(partial(self._handle, event)))
        else:
            self._unhandled += 1
            self._events.put_nowait((self._session, event))

    async def _compute(self) -> None:
        while True:
            session, event = await self._events.get()
            if session is self._session:
                self._reply(session, await self.steps.run_in_thread(partial(self._handle, event)))
            self._unhandled -= 1
            self._events.task_done()

    def _handle(self, event: Broadcast | Down) -> Iterable[bytes]:
        start = time.monotonic()
        with self.participant.plan.blaming:
            reply = self.participant.handle(event)
        self.compute_seconds += time.monotonic() - start
        return reply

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
    with suppress(*_STREAM_ENDED):  # The reader hears of it too, and why.
        await outbox.run()


async def _first_of(*jobs: Coroutine[Any, Any, None]) -> None:
    """Run the jobs until one of them ends, and end as it did."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()


async def take_part(clients: Sequence[Client], signals: Sequence[signal.Signals]) -> signal.Signals | None:
    """Run the ids of one process to the end, or until one of `signals`, which is then returned.

    A worker's checkpoint is of use only together with the server's. So after a signal it stays for a moment,
    in case the server was signalled too and is about to ask for one.
    """
    loop = asyncio.get_running_loop()
    tasks = [asyncio.create_task(client.run()) for client in clients]
    caught: list[signal.Signals] = []

    def leave(number: signal.Signals) -> None:
        for client, task in zip(clients, tasks, strict=True):
            client.reconnect = False
            loop.call_later(_LINGER_SECONDS if client.connected and not caught else 0, task.cancel)
        caught.append(number)

    for number in signals:
        loop.add_signal_handler(number, leave, number)
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    for error in [task.exception() for task in done if not task.cancelled()]:
        if error:
            raise error
    return caught[0] if caught else None
