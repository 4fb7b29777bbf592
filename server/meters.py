"""Counts of bytes and of time, in constant memory."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Flow:
    up: int = 0
    down: int = 0


class Meters:
    def __init__(self, started: float) -> None:
        """`started` is when the command began, on the monotonic clock."""
        self.message = Flow()
        self.read_sockets: Callable[[], Flow | None] = lambda: None  # The driver's count since it started.
        self._earlier_sockets: Flow | None = Flow()
        self._started = started
        self._earlier_seconds = 0.0
        self._startup: float | None = None
        self._opened = 0.0
        self._durations: Counter[int] = Counter()  # In steps of 1%.

    def open_round(self) -> None:
        self._opened = time.monotonic()
        if self._startup is None:
            self._startup = self._opened - self._started

    def close_round(self) -> None:
        self._durations[round(100 * math.log(max(time.monotonic() - self._opened, 1e-9)))] += 1

    def elapsed(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def bytes(self) -> dict[str, dict[str, int | None]]:
        now, earlier = self.read_sockets(), self._earlier_sockets
        up, down = (now.up + earlier.up, now.down + earlier.down) if now and earlier else (None, None)
        return {
            "message": {"up": self.message.up, "down": self.message.down},
            "socket": {"up": up, "down": down},
        }

    def seconds(self) -> dict[str, float | None]:
        median, left = None, self._durations.total() / 2
        for step, count in sorted(self._durations.items()):
            if (left := left - count) <= 0:
                median = math.exp(step / 100)
                break
        return {"startup": self._startup, "total": self.elapsed(), "median_round": median}

    def record(self) -> dict[str, Any]:
        return {"bytes": self.bytes(), "seconds": self.elapsed(), "durations": list(self._durations.items())}

    def restore(self, record: dict[str, Any]) -> None:
        self.message = Flow(**record["bytes"]["message"])
        sockets = record["bytes"]["socket"]
        self._earlier_sockets = None if sockets["up"] is None else Flow(**sockets)
        self._earlier_seconds = record["seconds"]
        self._durations = Counter(dict(record["durations"]))
