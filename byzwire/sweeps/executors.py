"""Where a sweep's cells run: on this machine's cores, or on a Dask cluster."""

import fcntl
import logging
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from numba.core import event

from byzwire.common.data import formats
from byzwire.common.data.source import files_in
from byzwire.common.errors import InputError, RunError
from byzwire.runtime.isolation import run_in_new_process
from byzwire.runtime.job import Job
from byzwire.runtime.processes import FORK, end_with_parent, kill_children
from byzwire.runtime.settings import load
from byzwire.runtime.simulation import simulate

Outcome = dict[str, bytes] | tuple[str, str]  # The run's files; or else a status, and the reason for it.

_ONE_CELL = threading.Lock()  # A Dask worker has threads, and torch's generator is the whole process's.


def run_cell(table: dict[str, Any], network: bool, scratch: Path | None) -> Outcome:
    """The files go back as values, since a cluster may share no disk with the sweep."""
    logging.getLogger("byzwire").setLevel(logging.ERROR)
    formats.keep_sources()
    try:
        with _ONE_CELL, TemporaryDirectory(prefix="byzwire-", dir=scratch) as folder:
            job = Job(load(table), Path(folder), resumable=False)
            summary = run_in_new_process(job) if network else simulate(job)
            if summary["status"] not in ("finished", "diverged"):
                return "failed", summary["reason"] or "it was interrupted"
            return {str(file.relative_to(folder)): file.read_bytes() for file in files_in(job.out)}
    except (InputError, RunError) as error:
        return "refused" if isinstance(error, InputError) else "failed", str(error)


class _OneCompilerAtATime(event.Listener):  # type: ignore[misc]
    """numba's cache takes no lock of its own, and whoever waits then finds the kernel there."""

    def __init__(self, path: Path) -> None:
        self._file, self._depth = path.open("a"), 0

    def on_start(self, _: object) -> None:
        if not self._depth:
            fcntl.flock(self._file, fcntl.LOCK_EX)
        self._depth += 1

    def on_end(self, _: object) -> None:
        self._depth -= 1
        if not self._depth:
            fcntl.flock(self._file, fcntl.LOCK_UN)


def _join_pool(scratch: Path) -> None:
    end_with_parent()
    event.register("numba:compiler_lock", _OneCompilerAtATime(scratch / "compiling"))


@contextmanager
def pool(jobs: int, scratch: Path) -> Iterator[Executor]:
    executor = ProcessPoolExecutor(jobs, FORK, _join_pool, (scratch,))
    try:
        # Python would lose a Ctrl-C that came during a fork. The children keep it blocked.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        executor.submit(int)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield executor
    finally:
        kill_children()
        executor.shutdown(cancel_futures=True)


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--dask: install byzwire with its extra, [dask]") from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"--dask {address}: no scheduler answers there: {error}") from None
    with client:
        try:
            yield client.get_executor(pure=False)
        except (KilledWorker, CancelledError) as error:
            raise RunError(
                f"the cluster lost a cell ({type(error).__name__}); repeat the command to go on"
            ) from None
