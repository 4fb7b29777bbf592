"""The driver of a run over gRPC: the listening socket, and the clock that decides when a round closes."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable
from typing import Any

import grpc

from byzwire.common.errors import InputError
from byzwire.common.experiment import Experiment
from byzwire.common.wire import broadcasts, health, transport
from byzwire.common.wire.transport import Timing
from byzwire.server.admission import Gate
from byzwire.server.deadlines import Deadlines
from byzwire.server.service import Service
from byzwire.server.training import Summary, Training

_SECONDS_TO_FINISH_ROUND = 5.0  # After a signal. Container engines allow 10 before they kill.
_SECONDS_TO_JOIN_FINISHED = 3.0  # For workers to come and hear that a resumed run is already over.
_SECONDS_PER_PATROL = 1.0
_MOST_SECONDS_PER_LOOK = 0.5  # At the progress of the workers that a round waits for.
_SECONDS_TO_NAME_THE_SLOW = 10.0
_SECONDS_TO_DRAIN = 60.0  # For a Stop to follow what is already under way on a thin link.

AllLate = Callable[[Iterable[int]], bool]  # Whether each of these workers is past its deadline.

log = logging.getLogger(__name__)


class Server:
    """Bound from the start, so that a taken port is found before a run's folder is made."""

    def __init__(
        self,
        experiment: Experiment,
        address: str,
        gate: Gate,
        credentials: grpc.ServerCredentials | None = None,
        timing: Timing | None = None,
        pace: float = 0.0,
    ) -> None:
        """`pace` is the least time from one round's start to the next."""
        self._pace = pace
        self._settings = settings = experiment.settings
        self._gate = gate
        self._timing = timing or Timing()
        self._longest = broadcasts.longest(experiment.context) + experiment.context.uplink.longest
        self._tolerate = experiment.tolerate
        self._look = min(_MOST_SECONDS_PER_LOOK, settings.round_timeout / 10)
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
                await self._collect(training, service)
                if not training.status and not (self.interrupted and training.rounds.faulty() is None):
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

    async def _collect(self, training: Training, service: Service) -> None:
        """Wait for the open round's replies, and then, if they are too few, for its quorum."""
        rounds, settings, now = training.rounds, self._settings, self._loop.time
        deadlines, timeout = (
            Deadlines(now(), settings.round_timeout, self._longest),
            now() + settings.round_timeout,
        )

        def all_late(workers: Iterable[int]) -> bool:
            return deadlines.latest(now(), service.activity(workers)) <= now()

        def most_have_answered() -> bool:
            """The absent may keep n - f from answering, and stallers must not gain by that."""
            enough = len(rounds.fresh) >= settings.workers - self._tolerate
            return enough or (len(rounds.awaited) <= self._tolerate and now() > timeout)

        end = math.inf
        if settings.grace is not None:
            await self._await_replies(training, all_late, end, most_have_answered)
            end = now() + (max(settings.grace, settings.round_timeout) if rounds.first else settings.grace)
        await self._await_replies(training, all_late, end)
        if rounds.faulty() is None:
            await self._await_quorum(training, all_late)

    async def _await_replies(
        self, training: Training, all_late: AllLate, end: float, enough: Callable[[], bool] = bool
    ) -> None:
        rounds, now = training.rounds, self._loop.time
        name_at = now() + _SECONDS_TO_NAME_THE_SLOW

        def done() -> bool:
            return not rounds.awaited or enough() or bool(training.status)

        while not await self._until(done, min(now() + self._look, end)):
            if now() >= min(end, self._cutoff) or all_late(rounds.awaited):
                return
            if len(rounds.awaited) > len(rounds.fresh):
                name_at = now() + _SECONDS_TO_NAME_THE_SLOW
            elif now() > name_at:
                name_at = math.inf
                log.info("round %d is waiting for workers %s", rounds.round, sorted(rounds.awaited))

    async def _await_quorum(self, training: Training, all_late: AllLate) -> None:
        rounds, now = training.rounds, self._loop.time

        def quorate() -> bool:
            rounds.recall()
            return rounds.faulty() is not None or self.interrupted or bool(training.status)

        end = self._join_by if rounds.first else now() + self._settings.join_timeout
        if await self._until(quorate, min(end, now() + 1)):
            return
        log.warning("round %d is below its quorum, and waits for workers %s", rounds.round, rounds.missing())
        while not await self._until(quorate, now() + self._look):
            if all_late(seat.worker for seat in rounds.seats if seat.asked) and now() >= end:
                return

    async def _see_off(self, training: Training, service: Service) -> None:
        """Give the workers time to save their state and hang up."""
        now, self._cutoff = self._loop.time, math.inf
        in_step = {seat.worker for seat in training.rounds.seats if seat.synced and seat.idle}
        await self._until(lambda: in_step.isdisjoint(service.seated), now() + self._timing.farewell)
        if training.status not in ("finished", "diverged"):
            return
        # One that misses this Stop would go on looking for a server.
        seconds = min(self._settings.round_timeout, _SECONDS_TO_FINISH_ROUND)
        deadlines, end = Deadlines(now(), seconds, 0), now() + _SECONDS_TO_DRAIN
        while not await self._until(lambda: not service.seated and not service.expected_back(), now() + 0.1):
            all_late = deadlines.latest(now(), service.activity(service.seated)) <= now()
            if (all_late and not service.expected_back()) or now() >= min(end, self._cutoff):
                return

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
