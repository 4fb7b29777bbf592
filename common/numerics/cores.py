"""Spreading the columns of a large matrix over the cores.

The blocks depend on the matrix's shape alone, and their results come in order. So no bit of a result
depends on the number of cores.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, pairwise
from typing import TypeVar

Result = TypeVar("Result")

_MOST_BLOCKS = 16
_BLOCK_VALUES = 1 << 19


def available() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share(processes: int) -> int:
    """The threads for each of so many processes on this machine."""
    return max(1, available() // processes)


_threads = cache(available)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_BLOCKS, "byzwire")


os.register_at_fork(after_in_child=_pool.cache_clear)  # The child has none of its threads.


def by_blocks(work: Callable[[tuple[int, int]], Result], rows: int, columns: int, unit: int) -> list[Result]:
    """work(span) for ranges (first, end) of columns, which are cut at multiples of `unit`."""
    if (blocks := min(rows * columns // _BLOCK_VALUES, columns // unit, _MOST_BLOCKS)) < 2:
        return [work((0, columns))]
    blocks = 1 << blocks.bit_length() - 1  # Which most numbers of cores share evenly.
    cuts = [columns // unit * block // blocks * unit for block in range(blocks)]
    spans, threads = list(pairwise([*cuts, columns])), min(blocks, _threads())
    shares = [spans[blocks * place // threads : blocks * (place + 1) // threads] for place in range(threads)]
    others = [_pool().submit(list, map(work, share)) for share in shares[1:]]  # This thread takes the first.
    return [*map(work, shares[0]), *chain.from_iterable(other.result() for other in others)]
