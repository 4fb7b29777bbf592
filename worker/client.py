"""A participant's connection to the server, which it remakes whenever it is lost."""

import asyncio
import logging
import signal
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import grpc

from byzwire.common.errors import InputError, ProtocolError, RunError
from byzwire.common.wire import broadcasts, transport
from byzwire.common.wire.channel import channel_to
from byzwire.common.wire.transport import Timing
from byzwire.proto.byzwire_pb2 import Stop
from byzwire.worker.participant import Participant

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
_LINGER_SECONDS = 3.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    address: str
    token: str | None = field(default=None, repr=False)
    certificate: bytes | None = None  # The server's. None: plaintext.
    patience: float = 300.0  # Seconds without a server, after which the worker gives up.
    timing: Timing = field(default_factory=Timing)


class Client:
    def __init__(self, participant: Participant, route: Route) -> None:
        self.participant = participant
        self.connected = False
        self.reconnect = True
        self.bytes_up = self.bytes_down = 0
        self.compute_seconds = 0.0
        self._route = route

    async def run(self) -> None:
        """Take part until the run is over, or until the connection is lost and `reconnect` is False."""
        worker, route, clock = self.participant.worker, self._route, asyncio.get_running_loop().time
        heard, pause, reported = clock(), _FIRST_PAUSE, False
        hello = self.participant.hello()
        while True:
            cause = await self._converse(hello)
            if self._is_over() or not self.reconnect:
                return
            if self.connected:
                self.connected, heard, pause, reported = False, clock(), _FIRST_PAUSE, False
                hello = self.participant.hello()
            elif clock() - heard > route.patience:
                raise RunError(
                    f"worker {worker} gave up on {route.address} after {route.patience:g} s: {cause}"
                )
            elif not reported:
                reported = True
                log.info("worker %d waits for the server at %s: %s", worker, route.address, cause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _is_over(self) -> bool:
        stop = self.participant.stop
        if stop and stop.reason == Stop.REFUSED:
            raise InputError(f"the server refused worker {self.participant.worker}: {stop.detail}")
        if stop and stop.reason == Stop.REPLACED:
            raise RunError(stop.detail)
        return stop is not None and stop.reason == Stop.OVER

    async def _converse(self, hello: bytes) -> str:
        """One connection, from start to end. Returns why it ended."""
        participant, route = self.participant, self._route
        inbox = broadcasts.Inbox(participant.experiment.context)
        metadata = [(transport.WORKER_KEY, str(participant.worker))]
        if route.token:
            metadata.append((transport.TOKEN_KEY, f"Bearer {route.token}"))
        async with self._channel() as channel:
            method: grpc.aio.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(
                f"/{transport.SERVICE}/{transport.METHOD}"
            )
            call = method(metadata=tuple(metadata))
            try:
                await call.write(hello)
                self.bytes_up += len(hello)
                while not participant.stop and isinstance(frame := await call.read(), bytes):
                    self.connected = True
                    for place, answer in enumerate(self._answers(inbox, frame)):
                        if participant.delay and not place:
                            await asyncio.sleep(participant.delay)
                        await call.write(answer)
                        self.bytes_up += len(answer)
            except ProtocolError as error:
                raise RunError(f"the server sent worker {participant.worker} {error}") from None
            except (grpc.aio.AioRpcError, grpc.aio.BaseError, asyncio.InvalidStateError):
                if await call.code() == grpc.StatusCode.UNAUTHENTICATED:
                    problem = await call.details()
                    raise InputError(f"the server refused worker {participant.worker}: {problem}") from None
                cause = await call.details()
                hung_up = not route.certificate and not self.connected and "refused" not in cause
                return cause + " (a server with keys takes no plaintext)" * hung_up
        return "the server closed the stream"

    def _answers(self, inbox: broadcasts.Inbox, frame: bytes) -> Iterable[bytes]:
        self.bytes_down += len(frame)
        start, event = time.monotonic(), inbox.feed(frame)
        answers = self.participant.handle(event) if event else ()
        self.compute_seconds += time.monotonic() - start
        return answers

    def _channel(self) -> grpc.aio.Channel:
        """A new one for each attempt, so that gRPC's own growing back-off never applies."""
        route = self._route
        options = transport.worker_options(
            route.timing, broadcasts.longest(self.participant.experiment.context)
        )
        return channel_to(route.address, route.certificate, options)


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
