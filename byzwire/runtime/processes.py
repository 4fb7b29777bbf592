"""What byzwire's processes do about signals, and about their parents' end."""

import multiprocessing
import os
import resource
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import cast

SIGNALS = (signal.SIGINT, signal.SIGTERM)
FORK = multiprocessing.get_context("fork")


def end_with_parent(number: int = signal.SIGKILL, pipe: int | None = None) -> None:
    """Send this process that signal once `pipe` is closed; by default multiprocessing's, from the parent."""
    parent = multiprocessing.parent_process()

    def watch() -> None:
        wait([parent.sentinel if parent else cast(int, pipe)])
        os.kill(os.getpid(), number)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def on_signals(action: Callable[[], object]) -> Iterator[None]:
    numbers = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = [signal.signal(number, lambda *_: action()) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler or signal.SIG_DFL)


def kill_children() -> None:
    for child in (children := multiprocessing.active_children()):
        child.kill()
    for child in children:
        child.join()


def allow_many_files() -> None:
    """A connection takes two descriptors, and the soft limit is often 1024."""
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
