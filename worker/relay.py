"""A connection whose requests are answered on another thread, which is that of a user's training loop."""

import asyncio
import logging
from collections.abc import Iterable
from queue import SimpleQueue
from typing import NamedTuple

from byzwire.common.errors import ProtocolError, RunError
from byzwire.common.wire import frames
from byzwire.common.wire.broadcasts import Broadcast
from byzwire.proto.byzwire_pb2 import Down, Stop
from byzwire.worker.connection import Connection, Route
from byzwire.worker.participant import Participant
from byzwire.worker.session import Session

log = logging.getLogger(__name__)


class Request(NamedTuple):
    session: Session
    event: Broadcast | Down


class Relay(Connection):
    """`run` is for `loop`, and the other public methods are for the user's thread."""

    LOSS_LEVEL = logging.WARNING

    def __init__(self, participant: Participant, route: Route, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(participant, route)
        self.requests: SimpleQueue[Request | None] = SimpleQueue()  # None follows the last.
        self.ended = False
        self._loop = loop
        self._parting: list[bytes] = []

    async def run(self) -> None:
        try:
            await self._stay_connected()
        except ProtocolError as error:
            raise RunError(f"the server sent worker {self.participant.worker} {error}") from None
        finally:
            self.ended = True
            self.requests.put(None)

    def answer(self, request: Request, reply: Iterable[bytes]) -> None:
        def send() -> None:
            self._unhandled -= 1
            if not self._parting:
                self._reply(request.session, reply)

        self._loop.call_soon_threadsafe(send)

    def leave(self, parting: bytes, *, hang_up: bool) -> None:
        """Answer no more, and say so in each session."""

        def say() -> None:
            unsaid = [] if self._parting else [parting]
            self._parting, self.reconnect = [parting], not hang_up
            for frame in [*unsaid, frames.GOODBYE] if hang_up else unsaid:
                if self._outbox:
                    self._outbox.clear()
                    self._outbox.signal(frame)

        self._loop.call_soon_threadsafe(say)

    def _hand_over(self, event: Broadcast | Down) -> None:
        self._unhandled += 1
        self.requests.put(Request(self._session, event))

    def _welcomed(self) -> None:
        for frame in self._parting:
            assert self._outbox
            self._outbox.signal(frame)

    async def _before_goodbye(self, event: Down) -> None:
        worker, stop = self.participant.worker, event.stop
        if stop.reason == Stop.PAUSED:
            log.warning("worker %d waits for the server to be resumed, whose run is %s", worker, stop.detail)
        elif stop.reason == Stop.OVER and stop.detail:
            log.warning("the run has %s", stop.detail)
