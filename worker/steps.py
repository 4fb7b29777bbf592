"""Where a process's workers compute: beside the connections, so that a long step keeps them alive."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")

_SECONDS_WORTH_A_THREAD = 0.5


class Steps:
    """One step at a time, since the ids of a process share their model."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "byzwire-steps")
        self._in_thread = 0
        self._longest = 0.0

    async def run(self, step: Callable[[], Result], *, steady: bool) -> Result:
        """A `steady` step takes about as long as earlier ones. If those were quick, it needs no thread."""
        if steady and not self._in_thread and self._longest < _SECONDS_WORTH_A_THREAD:
            return self._timed(step)
        self._in_thread += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._timed, step)
        finally:
            self._in_thread -= 1

    def _timed(self, step: Callable[[], Result]) -> Result:
        start = time.monotonic()
        try:
            return step()
        finally:
            self._longest = max(self._longest, time.monotonic() - start)


@cache
def of_this_process() -> Steps:
    return Steps()
