"""A worker that computes its own replies, beside its connection."""

import asyncio
import signal
import time
from collections.abc import Coroutine, Iterable, Sequence
from functools import partial
from typing import Any

from byzwire.common.errors import ProtocolError, RunError
from byzwire.common.wire.broadcasts import Broadcast
from byzwire.proto.byzwire_pb2 import Down
from byzwire.worker import steps
from byzwire.worker.connection import LINGER_SECONDS, Connection, Route
from byzwire.worker.participant import Participant
from byzwire.worker.session import Session


class Client(Connection):
    """The connection and the computing are separate tasks, so that neither has to wait for the other."""

    def __init__(self, participant: Participant, route: Route) -> None:
        super().__init__(participant, route)
        self.compute_seconds = 0.0
        self.steps = steps.of_this_process()
        self._events: asyncio.Queue[tuple[Session, Broadcast | Down]] = asyncio.Queue()

    async def run(self) -> None:
        """Take part until the run is over, or until the connection is lost and `reconnect` is False."""
        try:
            await _first_of(self._stay_connected(), self._compute())
        except ProtocolError as error:
            raise RunError(f"the server sent worker {self.participant.worker} {error}") from None

    async def _before_goodbye(self, event: Down) -> None:
        if event.stop.checkpoint and not self._unhandled:  # In the middle of a step, it has none to give.
            self._hand_over(event)
            await self._events.join()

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
            # Where points have ids, the new session goes on from the last one that was read.
            if session is self._session or session.point is not None:
                self._reply(session, await self.steps.run_in_thread(partial(self._handle, event)))
            self._unhandled -= 1
            self._events.task_done()

    def _handle(self, event: Broadcast | Down) -> Iterable[bytes]:
        start = time.monotonic()
        with self.participant.plan.blaming:
            reply = self.participant.handle(event)
        self.compute_seconds += time.monotonic() - start
        return reply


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
            loop.call_later(LINGER_SECONDS if client.connected and not caught else 0, task.cancel)
        caught.append(number)

    for number in signals:
        loop.add_signal_handler(number, leave, number)
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    for error in [task.exception() for task in done if not task.cancelled()]:
        if error:
            raise error
    return caught[0] if caught else None
