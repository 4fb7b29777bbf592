"""Who is waited for on the network, and for how long. It is the driver of a run over gRPC."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable

from byzwire.common.numerics import Floats
from byzwire.server.coordinator import Coordinator
from byzwire.server.deadlines import LEAST_RATE, Deadlines
from byzwire.server.transport.service import Service

_SECONDS_TO_FINISH_ROUND = 5.0  # After a signal. Container engines allow 10 before they kill.
_SECONDS_TO_JOIN_FINISHED = 3.0  # For workers to come and hear that a resumed run is already over.
_VALUES_WORTH_A_THREAD = 1 << 24
_MOST_SECONDS_PER_LOOK = 0.5  # At the progress of the workers that a round waits for.
_SECONDS_TO_NAME_THE_SLOW = 10.0
_SECONDS_TO_DRAIN = 60.0  # For a Stop to follow what is already under way on a thin link.

AllLate = Callable[[Iterable[int]], bool]  # Whether each of these workers is past its deadline.

log = logging.getLogger(__name__)


class Waiter:
    """Sleeps until a condition holds, a deadline passes, or the run is interrupted."""

    def __init__(self) -> None:
        self.cutoff = math.inf
        self._condition: Callable[[], bool] = bool
        self._woken = asyncio.Event()

    def interrupt(self) -> None:
        """Stop with a checkpoint after the open round. A second call gives up waiting for that round."""
        self.cutoff = time.monotonic() + (0 if self.cutoff < math.inf else _SECONDS_TO_FINISH_ROUND)
        self._woken.set()

    async def until(self, condition: Callable[[], bool], deadline: float) -> bool:
        self._condition = condition
        while not (met := condition()) and time.monotonic() < (end := min(deadline, self.cutoff)):
            self._woken.clear()
            timer = asyncio.get_running_loop().call_later(end - time.monotonic(), self._woken.set)
            await self._woken.wait()
            timer.cancel()
        self._condition = bool
        return met

    def changed(self) -> None:
        if self._condition():
            self._woken.set()


class Policy:
    def __init__(self, coordinator: Coordinator, service: Service, waiter: Waiter, pace: float) -> None:
        """`pace` is the least time from one round's start to the next."""
        self._coordinator, self._rounds = coordinator, coordinator.rounds
        self._settings = coordinator.settings
        self._service, self._waiter, self._pace = service, waiter, pace
        self._longest = coordinator.plan.broadcasts.longest + coordinator.plan.context.uplink.longest
        self._look = min(_MOST_SECONDS_PER_LOOK, self._settings.round_timeout / 10)
        self._join_by = self._opened = math.inf

    @property
    def interrupted(self) -> bool:
        return self._waiter.cutoff < math.inf

    def _is_over(self) -> bool:
        return self.interrupted or bool(self._coordinator.status)

    async def gather(self) -> None:
        self._coordinator.evaluator.may_overlap = True
        if revoked := self._service.authenticator.revoked():
            log.warning("workers %s have no token here, so they cannot join", revoked)
        expected = set(range(self._settings.workers)).difference(revoked)
        seconds = self._settings.join_timeout
        patience = min(seconds, _SECONDS_TO_JOIN_FINISHED) if self._coordinator.status else seconds
        self._join_by, joined = time.monotonic() + patience, self._service.joined
        await self._waiter.until(lambda: joined.keys() >= expected or self.interrupted, self._join_by)
        if (absent := sorted(expected.difference(joined))) and not self._is_over():
            log.warning("workers %s did not join within join_timeout = %g s", absent, seconds)

    async def collect(self) -> None:
        """Wait for the open round's replies, and then, if they are too few, for its quorum."""
        rounds, settings, now = self._rounds, self._settings, time.monotonic
        self._opened, timeout = now(), now() + settings.round_timeout
        deadlines = Deadlines(now(), settings.round_timeout, self._longest)

        def all_late(workers: Iterable[int]) -> bool:
            return deadlines.latest(now(), self._service.activity(workers)) <= now()

        def most_have_answered() -> bool:
            """The absent may keep n - f from answering, and stallers must not gain by that."""
            enough = len(rounds.fresh) >= settings.workers - self._settings.defense.tolerate
            return enough or (len(rounds.awaited) <= self._settings.defense.tolerate and now() > timeout)

        end = math.inf
        if settings.grace is not None:
            await self._await_replies(all_late, end, most_have_answered)
            end = now() + (max(settings.grace, settings.round_timeout) if rounds.first else settings.grace)
        await self._await_replies(all_late, end)
        if rounds.faulty() is None:
            await self._await_quorum(all_late)

    async def aggregate(self) -> Floats:
        """A large one runs beside the connections, which meanwhile send on and answer health checks."""
        if math.prod(self._rounds.algorithm.rows.shape) < _VALUES_WORTH_A_THREAD:
            return self._rounds.aggregate()
        async with self._service.rows_lock:
            return await asyncio.to_thread(self._rounds.aggregate)

    async def between_rounds(self) -> None:
        await self._waiter.until(self._is_over, self._opened + self._pace)

    async def _await_replies(self, all_late: AllLate, end: float, enough: Callable[[], bool] = bool) -> None:
        rounds, now = self._rounds, time.monotonic
        name_at = now() + _SECONDS_TO_NAME_THE_SLOW

        def done() -> bool:
            return not rounds.awaited or enough() or bool(self._coordinator.status)

        while not await self._waiter.until(done, min(now() + self._look, end)):
            if now() >= min(end, self._waiter.cutoff) or all_late(rounds.awaited):
                return
            self._coordinator.show()
            if len(rounds.awaited) > len(rounds.fresh):
                name_at = now() + _SECONDS_TO_NAME_THE_SLOW
            elif now() > name_at:
                name_at = math.inf
                log.info("round %d is waiting for workers %s", rounds.round, sorted(rounds.awaited))

    async def _await_quorum(self, all_late: AllLate) -> None:
        rounds, now = self._rounds, time.monotonic

        def quorate() -> bool:
            rounds.recall()
            return rounds.faulty() is not None or self._is_over() or self._coordinator.is_out_of_data()

        end = self._join_by if rounds.first else now() + self._settings.join_timeout
        if await self._waiter.until(quorate, min(end, now() + 1)):
            return
        log.warning("round %d is below its quorum, and waits for workers %s", rounds.round, rounds.missing())
        while not await self._waiter.until(quorate, now() + self._look):
            if all_late(member.worker for member in rounds.members if member.asked) and now() >= end:
                return

    async def see_off(self, stop: bytes) -> None:
        """Give the workers time to save their state and hang up."""
        hands_out = self._coordinator.hands_out
        self._service.say_farewell(stop)
        now, service, self._waiter.cutoff = time.monotonic, self._service, math.inf
        in_step = {member.worker for member in self._rounds.members if member.synced and member.idle}
        await self._waiter.until(lambda: in_step.isdisjoint(service.joined), now() + service.timing.farewell)
        if self._coordinator.status not in ("finished", "diverged"):
            return
        # One that misses this Stop would go on looking for a server.
        seconds = min(self._settings.round_timeout, _SECONDS_TO_FINISH_ROUND)
        longest = self._longest if hands_out else 0
        deadlines, end = Deadlines(now(), seconds, longest), now() + _SECONDS_TO_DRAIN + longest / LEAST_RATE
        while not await self._waiter.until(service.all_have_left, now() + 0.1):
            all_late = deadlines.latest(now(), self._service.activity(self._service.joined)) <= now()
            if (all_late and not self._service.expected_back()) or now() >= min(end, self._waiter.cutoff):
                return
