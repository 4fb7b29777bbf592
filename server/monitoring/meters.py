"""Counts of bytes and of time, in constant memory."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, get_args

Phase = Literal["encoding", "waiting", "decoding", "aggregating", "evaluating", "saving"]


@dataclass(slots=True)
class Flow:
    up: int = 0
    down: int = 0


def total(flows: Iterable[Flow]) -> Flow:
    flows = list(flows)
    return Flow(sum(flow.up for flow in flows), sum(flow.down for flow in flows))


class Durations:
    """A histogram in steps of 1%."""

    def __init__(self, steps: Iterable[tuple[int, int]] = ()) -> None:
        self.steps = Counter(dict(steps))

    def add(self, seconds: float) -> None:
        self.steps[round(100 * math.log(max(seconds, 1e-9)))] += 1

    def counts(self) -> list[tuple[float, int]]:
        """Seconds, ascending, and how often each was seen. Any thread may ask."""
        return [(math.exp(step / 100), count) for step, count in sorted(self.steps.copy().items())]

    def median(self) -> float | None:
        left = self.steps.total() / 2
        return next((seconds for seconds, count in self.counts() if (left := left - count) <= 0), None)


@dataclass(slots=True)
class Usage:
    """What one worker id has cost since this process started."""

    message: Flow = field(default_factory=Flow)
    replies: int = 0
    reply_seconds: float = 0.0


class Meters:
    def __init__(self, started: float) -> None:
        """`started` is when the command began, on the monotonic clock."""
        self.message = Flow()
        self.by_worker: defaultdict[int, Usage] = defaultdict(Usage)
        self.read_sockets: Callable[[], dict[int, Flow] | None] = lambda: None  # By worker, in this process.
        self.rounds = Durations()
        self.replies = Durations()
        self.phases: dict[Phase, float] = dict.fromkeys(get_args(Phase), 0.0)
        self.waited_for: defaultdict[int, float] = defaultdict(float)  # Seconds, by worker.
        self._arrivals: dict[int, float] = {}  # Of the replies that the open round waited for, in order.
        self._earlier_sockets: Flow | None = Flow()
        self._started = started
        self._earlier_seconds = 0.0
        self._startup: float | None = None
        self._opened = self._lapped = 0.0

    def lap(self, phase: Phase) -> float:
        """Count the time since the last lap as spent on `phase`. Returns the time now."""
        now = time.monotonic()
        if self._startup is not None:
            self.phases[phase] += now - self._lapped
        self._lapped = now
        return now

    def open_round(self) -> None:
        self._opened = self._lapped = time.monotonic()
        if self._startup is None:
            self._startup = self._opened - self._started

    def end_waiting(self, late: Iterable[int]) -> None:
        """Charge each worker for the time by which it came after the first half of the round's replies."""
        arrivals = self._arrivals | dict.fromkeys(late, self.lap("waiting"))
        times = list(arrivals.values())
        half = (len(times) + 1) // 2
        for worker in list(arrivals)[half:]:
            self.waited_for[worker] += arrivals[worker] - times[half - 1]
        self._arrivals.clear()

    def close_round(self) -> None:
        self.rounds.add(self.lap("aggregating") - self._opened)

    def count_reply(self, worker: int, seconds: float, *, awaited: bool) -> None:
        usage = self.by_worker[worker]
        usage.replies += 1
        usage.reply_seconds += seconds
        self.replies.add(seconds)
        if awaited:
            self._arrivals[worker] = self._lapped

    def elapsed(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def bytes(self) -> dict[str, dict[str, int | None]]:
        now, earlier = self.read_sockets(), self._earlier_sockets
        socket = asdict(total([earlier, *now.values()])) if earlier and now is not None else None
        return {"message": asdict(self.message), "socket": socket or {"up": None, "down": None}}

    def seconds(self) -> dict[str, float | None]:
        return {"startup": self._startup, "total": self.elapsed(), "median_round": self.rounds.median()}

    def record(self) -> dict[str, Any]:
        counts = {"durations": list(self.rounds.steps.items()), "waited_for": list(self.waited_for.items())}
        return {"bytes": self.bytes(), "seconds": self.elapsed(), **counts}

    def restore(self, record: dict[str, Any]) -> None:
        self.message = Flow(**record["bytes"]["message"])
        sockets = record["bytes"]["socket"]
        self._earlier_sockets = None if sockets["up"] is None else Flow(**sockets)
        self._earlier_seconds = record["seconds"]
        self.rounds = Durations(record["durations"])
        self.waited_for.update(record["waited_for"])
