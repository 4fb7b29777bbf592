"""Refusing at once what cannot fit in memory."""

import ctypes
import math
import os
import resource
from contextlib import suppress
from pathlib import Path

from byzwire.common.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_PROCESS_LIMITS = {resource.RLIMIT_AS: ("ulimit -v", 0), resource.RLIMIT_DATA: ("ulimit -d", 5)}
_M_ARENA_MAX = -8
THREADS_BYTES = 250 * 10**6  # The address space for gRPC's threads and ours, which is mostly their stacks.


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def machine_memory() -> int:
    """What all the processes here may take together."""
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limit = min(limit, int(Path(path).read_text()))
    return limit


def process_memory() -> tuple[float, str]:
    """What this process may still take under its tightest limit, and the command that sets that limit."""
    tightest = math.inf, ""
    for kind, (command, column) in _PROCESS_LIMITS.items():
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            with suppress(OSError):
                limit -= int(Path("/proc/self/statm").read_text().split()[column]) * resource.getpagesize()
            tightest = min(tightest, (max(limit, 0), command))
    return tightest


def share_one_heap_if_limited() -> None:
    """glibc would reserve 64 MB for each thread, which under `ulimit -v` the arrays would then lack."""
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        with suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def require_memory(
    needed: int, what: str, mend: str = "use a machine with more memory", *, in_one_process: int | None = None
) -> None:
    """`in_one_process` is the most that any one process takes of `needed`, if several share it."""
    if needed > (limit := machine_memory()):
        raise InputError(
            f"{what} needs {size_text(needed)} of memory, and there is {size_text(limit)}; {mend}"
        )
    needed, (left, command) = needed if in_one_process is None else in_one_process, process_memory()
    if needed > left:
        raise InputError(
            f"{what} needs {size_text(needed)} of memory, and `{command}` leaves {size_text(left)}; "
            f"raise that limit, or {mend}"
        )
