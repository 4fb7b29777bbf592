"""Scoring the model, which where that is slow goes on beside the rounds."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import numpy as np

from byzwire.common.numerics import Floats
from byzwire.common.storage.results import Scores
from byzwire.server.monitoring.keeper import Keeper

Figures = dict[str, float | None]

_SECONDS_WORTH_A_THREAD = 0.01


class Evaluator:
    """One evaluation at a time. Each comes back with the facts that it was started with."""

    def __init__(self, score: Callable[[Floats], Scores], keeper: Keeper) -> None:
        self.may_overlap = False  # A driver that waits for workers sets this.
        self._measure, self._keeper = score, keeper
        self._seconds = math.inf  # Of the quickest so far, since the first may compile.
        self._thread = ThreadPoolExecutor(1, "byzwire-evaluator")
        self._started: deque[tuple[Future[Figures], Any]] = deque()

    def start(self, x: Floats, round: int, facts: Any, *, urgent: bool, last: bool) -> None:
        if self.may_overlap and not urgent and self._seconds > _SECONDS_WORTH_A_THREAD:
            future = self._thread.submit(self._score, x.copy(), round, last)
        else:
            future = Future()
            future.set_result(self._score(x, round, last))
        self._started.append((future, facts))

    def finished(self, *, wait: bool) -> Iterator[tuple[Figures, Any]]:
        while self._started and (wait or self._started[0][0].done()):
            future, facts = self._started.popleft()
            yield future.result(), facts

    def _score(self, x: Floats, round: int, last: bool) -> Figures:
        start = time.monotonic()
        with np.errstate(over="ignore", invalid="ignore"):
            scores = asdict(self._measure(x))
        scores |= scores.pop("others")
        self._seconds = min(self._seconds, time.monotonic() - start)
        figures = {name: v if v is not None and math.isfinite(v) else None for name, v in scores.items()}
        self._keeper.offer(x, round, figures, last=last)  # Here, since saving may use the module too.
        return figures
