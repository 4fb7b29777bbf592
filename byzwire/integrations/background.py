"""The thread on which gRPC runs, so that the user's own is free to train. It works in a notebook too."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

Result = TypeVar("Result")

_starting = threading.Lock()


@cache
def _new_loop() -> asyncio.AbstractEventLoop:
    new = asyncio.new_event_loop()
    threading.Thread(target=new.run_forever, name="byzwire-grpc", daemon=True).start()
    return new


os.register_at_fork(after_in_child=_new_loop.cache_clear)


def loop() -> asyncio.AbstractEventLoop:
    """One for the process, since all of gRPC's loops would race for the same events."""
    with _starting:
        return _new_loop()


def start(job: Coroutine[Any, Any, Result]) -> Future[Result]:
    return asyncio.run_coroutine_threadsafe(job, loop())
