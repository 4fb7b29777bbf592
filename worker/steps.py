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
        self.computing = False  # It stays so for a step that its worker has given up on.
        self._in_thread = 0
        self._longest = 0.0

    @property
    def need_no_thread(self) -> bool:
        """Whether a step like those so far may run at once. For a quick one, a thread costs more than it."""
        return not self._in_thread and self._longest < _SECONDS_WORTH_A_THREAD

    def run_now(self, step: Callable[[], Result]) -> Result:
        start, self.computing = time.monotonic(), True
        try:
            return step()
        finally:
            self._longest, self.computing = max(self._longest, time.monotonic() - start), False

    async def run_in_thread(self, step: Callable[[], Result]) -> Result:
        self._in_thread += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self.run_now, step)
        finally:
            self._in_thread -= 1


@cache
def of_this_process() -> Steps:
    return Steps()
