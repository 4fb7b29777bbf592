"""Sorting networks, pruned to the comparators that a band of ranks needs."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from byzwire.common.numerics import Indices


def _merge_exchange(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's network for any number of inputs."""
    top = 1 << (count - 1).bit_length() >> 1
    bit = top
    while bit:
        span, wanted, distance = top, 0, bit
        while distance:
            yield from ((i, i + distance) for i in range(count - distance) if i & bit == wanted)
            span, wanted, distance = span >> 1, bit, span - bit
        bit >>= 1


def _depth_first(comparators: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The same network, reordered to finish with a few rows while they are in the nearest cache."""
    latest: dict[int, int] = {}
    needs: dict[int, list[int]] = {}
    for place, wires in enumerate(comparators):
        needs[place] = [latest[wire] for wire in wires if wire in latest]
        latest.update(dict.fromkeys(wires, place))
    ordered: list[tuple[int, int]] = []

    def emit(place: int) -> None:
        if place in needs:
            for earlier in needs.pop(place):
                emit(earlier)
            ordered.append(comparators[place])

    for place in latest.values():
        emit(place)
    return ordered


def _as_array(comparators: list[tuple[int, int]]) -> Indices:
    return np.array(_depth_first(comparators), np.int64).reshape(-1, 2)


@lru_cache(maxsize=16)
def sorting_network(count: int) -> Indices:
    return _as_array(list(_merge_exchange(count)))


@lru_cache(maxsize=64)
def band_network(count: int, low: int, high: int) -> Indices:
    """Comparators (smaller, larger) that bring ranks low to high - 1 into those places, in any order."""
    # Walking backwards, a wire is labelled by where its value ends: below, in or above the band. A
    # comparator between two wires with one label changes nothing that matters. Any other makes both matter.
    labels: list[int | None] = [(wire >= low) + (wire >= high) for wire in range(count)]
    kept = []
    for a, b in reversed(list(_merge_exchange(count))):
        if labels[a] is None or labels[a] != labels[b]:
            kept.append((a, b))
            labels[a] = labels[b] = None
    return _as_array(kept[::-1])
