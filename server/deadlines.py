"""How long a round waits for each worker: for as long as it makes progress, within a generous limit."""

from collections.abc import Iterable
from dataclasses import dataclass

LEAST_RATE = 10_000  # Bytes a second. A slower transfer is a trickle, and runs out of time.
MOST_TIMEOUTS = 60  # What a step may take, as a multiple of round_timeout.


@dataclass(frozen=True, slots=True)
class Activity:
    """What the server has seen of one worker, up to now."""

    worker: int
    request: object  # It changes when the worker is asked anew.
    moved: int  # Bytes, both ways.
    heard_at: float  # When it last sent a chunk, acked one, or said that it is working.
    arrives_by: float  # When what is on its way to the worker should be there.
    back_by: float  # Infinite, unless its connection is lost.
    stuck: bool  # Its connections keep ending before they get anywhere, so their bytes are no progress.


class Deadlines:
    """Those of one round. `longest` is the most bytes that a request and its reply take."""

    def __init__(self, opened: float, timeout: float, longest: int) -> None:
        self._timeout = timeout
        self._limit = opened + MOST_TIMEOUTS * timeout + longest / LEAST_RATE
        self._seen: dict[int, tuple[Activity, float]] = {}  # By worker, with its deadline at that time.

    def latest(self, now: float, workers: Iterable[Activity]) -> float:
        """When the last of these is late, unless there is more progress. Ask several times a timeout."""
        return max((self._deadline(now, activity) for activity in workers), default=now)

    def _deadline(self, now: float, activity: Activity) -> float:
        before, due = self._seen.get(activity.worker, (None, now))
        if before is None or before.request != activity.request:
            due = now + self._timeout
        elif not activity.stuck:
            earned = min(due + (activity.moved - before.moved) / LEAST_RATE, now + self._timeout)
            due = max(earned, activity.arrives_by + self._timeout)
        due = max(due, activity.heard_at + self._timeout)
        self._seen[activity.worker] = activity, due
        return min(due, activity.back_by, self._limit)
