"""The driver of a run over gRPC: the listening socket, and the clock that decides when a round closes."""

import asyncio
import logging
import math
from collections.abc import Callable
from typing import Any

import grpc

from byzwire.common.errors import InputError
from byzwire.common.experiment import Experiment
from byzwire.common.wire import health, transport
from byzwire.common.wire.transport import Timing
from byzwire.server.admission import Gate
from byzwire.server.service import Service
from byzwire.server.training import Summary, Training

_SECONDS_TO_FINISH_ROUND = 5.0  # After a signal. Container engines allow 10 before they kill.
_SECONDS_TO_JOIN_FINISHED = 3.0  # For workers to come and hear that a resumed run is already over.
_SECONDS_PER_PATROL = 1.0

Grace = Callable[[float], float]

log = logging.getLogger(__name__)


def adaptive_grace(seconds_taken: float) -> float:
    """How much longer to wait for the last `tolerate` workers, given what the others took."""
    return max(1.0, 3 * seconds_taken)


class Server:
    """Bound from the start, so that a taken port is found before a run's folder is made."""

    def __init__(
        self,
        experiment: Experiment,
        address: str,
        gate: Gate,
        credentials: grpc.ServerCredentials | None = None,
        default_grace: Grace | None = None,
        timing: Timing | None = None,
        pace: float = 0.0,
    ) -> None:
        """`pace` is the least time from one round's start to the next."""
        self._pace = pace
        self._settings = settings = experiment.settings
        self._gate = gate
        self._timing = timing or Timing()
        fixed = settings.grace
        self._grace = default_grace if fixed is None else lambda _: fixed
        self._enough = settings.workers - experiment.tolerate
        self._loop = asyncio.get_running_loop()
        self._cutoff = math.inf
        self._join_by = math.inf
        self._condition: Callable[[], bool] = bool
        self._woken = asyncio.Event()
        options = transport.server_options(self._timing, experiment.context.uplink.longest, settings.workers)
        self._grpc = grpc.aio.server(options=options)
        try:
            self.port = (
                self._grpc.add_secure_port(address, credentials)
                if credentials
                else self._grpc.add_insecure_port(address)
            )
        except RuntimeError:
            raise InputError(
                f"cannot listen on {address}: the port is in use, or the address is not this machine's"
            ) from None

    @property
    def interrupted(self) -> bool:
        return self._cutoff < math.inf

    def interrupt(self) -> None:
        """Stop with a checkpoint after the open round. A second call gives up waiting for that round."""
        self._cutoff = self._loop.time() + (0 if self.interrupted else _SECONDS_TO_FINISH_ROUND)
        self._woken.set()

    async def run(self, training: Training) -> Summary:
        service = Service(training, self._gate, self.port, self._timing, self._changed)
        handler: dict[str, Any] = {transport.METHOD: grpc.stream_stream_rpc_method_handler(service.exchange)}
        self._grpc.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler(transport.SERVICE, handler),
                health.handler(lambda: not training.status),
            ]
        )
        training.begin()
        training.evaluator.may_overlap = True
        await self._grpc.start()
        patrol = asyncio.create_task(self._patrol(service))
        try:
            await self._gather(training, service)
            while not training.status and not self.interrupted:
                next_start = self._loop.time() + self._pace
                training.open()
                await self._collect(training)
                if not (self.interrupted and training.rounds.faulty() is None):
                    training.close()
                await self._until(lambda: self.interrupted or bool(training.status), next_start)
            training.end("interrupted")
            service.say_farewell(training.stop())
            await self._see_off(training, service)
        finally:
            patrol.cancel()
            service.evict_all()
            await self._grpc.stop(0)
        return training.report()

    async def _gather(self, training: Training, service: Service) -> None:
        if revoked := self._gate.revoked():
            log.warning("workers %s have no token here, so they cannot join", revoked)
        expected = set(range(self._settings.workers)).difference(revoked)
        seconds = self._settings.join_timeout
        self._join_by = self._loop.time() + (
            min(seconds, _SECONDS_TO_JOIN_FINISHED) if training.status else seconds
        )
        await self._until(lambda: service.seated.keys() >= expected or self.interrupted, self._join_by)
        if (
            (absent := sorted(expected.difference(service.seated)))
            and not training.status
            and not self.interrupted
        ):
            log.warning("workers %s did not join within join_timeout = %g s", absent, seconds)

    async def _collect(self, training: Training) -> None:
        rounds, opened = training.rounds, self._loop.time()
        deadline = timeout = opened + self._settings.round_timeout
        if self._grace and not rounds.first:
            await self._until(lambda: not rounds.awaited or len(rounds.fresh) >= self._enough, deadline)
            now = self._loop.time()
            deadline = min(deadline, now + self._grace(now - opened))
        await self._until(lambda: not rounds.awaited, deadline)
        if rounds.faulty() is not None:
            return

        def quorate() -> bool:
            rounds.recall()
            return rounds.faulty() is not None or self.interrupted

        deadline = self._join_by if rounds.first else self._loop.time() + self._settings.join_timeout
        if not await self._until(quorate, min(deadline, self._loop.time() + 1)):
            log.warning(
                "round %d is below its quorum, and waits for workers %s", rounds.round, rounds.missing()
            )
            await self._until(quorate, deadline)
            await self._until(lambda: quorate() or not any(seat.asked for seat in rounds.seats), timeout)

    async def _see_off(self, training: Training, service: Service) -> None:
        """Give the workers time to save their state and hang up. One that owes a reply gets less."""
        seats = training.rounds.seats
        self._cutoff = math.inf
        in_step = {seat.worker for seat in seats if seat.synced and seat.idle}
        await self._until(
            lambda: in_step.isdisjoint(service.seated), self._loop.time() + self._timing.farewell
        )
        if training.status in ("finished", "diverged"):  # Else it would go on looking for a server.
            seconds = min(self._settings.round_timeout, _SECONDS_TO_FINISH_ROUND)
            await self._until(lambda: not service.seated, self._loop.time() + seconds)

    async def _until(self, condition: Callable[[], bool], deadline: float) -> bool:
        self._condition = condition
        while not (met := condition()) and self._loop.time() < (end := min(deadline, self._cutoff)):
            self._woken.clear()
            timer = self._loop.call_at(end, self._woken.set)
            await self._woken.wait()
            timer.cancel()
        self._condition = bool
        return met

    def _changed(self) -> None:
        if self._condition():
            self._woken.set()

    async def _patrol(self, service: Service) -> None:
        while True:
            await asyncio.sleep(_SECONDS_PER_PATROL)
            service.patrol()
