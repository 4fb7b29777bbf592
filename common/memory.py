"""Refusing at once what cannot fit in memory."""

import os
from contextlib import suppress
from pathlib import Path

from byzwire.common.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def require_memory(needed: int, what: str, mend: str = "use a machine with more memory") -> None:
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limit = min(limit, int(Path(path).read_text()))
    if needed > limit:
        raise InputError(
            f"{what} needs {size_text(needed)} of memory, and there is {size_text(limit)}; {mend}"
        )
