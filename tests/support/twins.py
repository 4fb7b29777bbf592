"""Plain versions of the random streams, Top-K and the rules. They import nothing of byzwire."""

import hashlib
import struct
from itertools import combinations

import numpy as np

UPLINK, DOWNLINK, MINIBATCH, SPLIT, HOLDOUT, MODEL, COIN, AGGREGATION, ATTACK, NOISE, DIRECTIONS = range(
    1, 12
)


def key(seed, purpose, worker=0, round=0):
    digest = hashlib.blake2b(struct.pack("<QIII", seed, purpose, worker, round), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def word(key, counter):
    z = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def uniform(key, count):
    return np.array([(word(key, counter) >> 11) / 2**53 for counter in range(count)])


def signs(key, count):
    return [1 - 2 * (word(key, j // 64) >> j % 64 & 1) for j in range(count)]


def subset(key, size, count):
    chosen = set()
    for counter, top in enumerate(range(size - count, size)):
        pick = word(key, counter) % (top + 1)
        chosen.add(top if pick in chosen else pick)
    return sorted(chosen)


def permutation(key, size):
    return np.argsort(uniform(key, size), kind="stable")


def top_k(vector, k):
    return np.sort(np.argsort(-np.abs(vector), kind="stable")[:k])


def rice(indices, size):
    count = len(indices)
    width = min(range(32), key=lambda r: count * (r + 1) + ((size - count) >> r))
    gaps = [int(gap) for gap in np.diff([-1, *indices]) - 1]
    bits = [gap >> place & 1 for gap in gaps for place in range(width)]
    bits += [bit for gap in gaps for bit in [0] * (gap >> width) + [1]]
    return np.packbits(bits, bitorder="little").tobytes()


def distances(rows):
    return np.square(rows[:, None] - rows[None]).sum(axis=2)


def trimmed_mean(rows, f):
    return np.sort(rows, axis=0)[f : len(rows) - f].mean(axis=0)


def krum(rows, f):
    return rows[krum_scores(rows, len(rows) - f - 2).argmin()]


def nnm(rows, f):
    return np.array(
        [rows[np.argsort(row, kind="stable")[: len(rows) - f]].mean(axis=0) for row in distances(rows)]
    )


def bucketing(rows, order, size=2):
    return np.array([rows[order[start : start + size]].mean(axis=0) for start in range(0, len(rows), size)])


def krum_scores(rows, neighbours):
    return np.array([sum(sorted(np.delete(row, i))[:neighbours]) for i, row in enumerate(distances(rows))])


def multi_krum(rows, f):
    return rows[krum_scores(rows, len(rows) - f - 2).argsort(kind="stable")[: len(rows) - f]].mean(axis=0)


def meamed(rows, f):
    rows = np.sort(rows, axis=0)
    nearest = abs(rows - np.median(rows, axis=0)).argsort(axis=0, kind="stable")[: len(rows) - f]
    return np.take_along_axis(rows, nearest, axis=0).mean(axis=0)


def bulyan(rows, f):
    left, chosen = list(range(len(rows))), []
    while len(left) > 2 * f:
        chosen.append(left.pop(krum_scores(rows[left], max(1, len(left) - f - 2)).argmin()))
    return meamed(rows[chosen], 2 * f)


def clip(rows, norm):
    return np.array([row * (norm / n if (n := np.linalg.norm(row)) > norm else 1) for row in rows])


def arc(rows, f):
    return clip(rows, np.sort(np.linalg.norm(rows, axis=1))[::-1][2 * f * (len(rows) - f) // len(rows)])


def centered_clipping(rows, centre):
    return centre + clip(rows - centre, np.median(np.linalg.norm(rows - centre, axis=1))).mean(axis=0)


def clamp(vector, rows, f):
    median = np.median(rows, axis=0)
    radius = np.sort(abs(rows - median), axis=0)[-1 - f]
    return np.clip(vector, median - radius, median + radius)


def monna(rows, f, trusted):
    return rows[distances(rows)[trusted].argsort(kind="stable")[: len(rows) - f]].mean(axis=0)


def best_subset(rows, f, cost):
    return min((rows[list(kept)] for kept in combinations(range(len(rows)), len(rows) - f)), key=cost).mean(
        axis=0
    )


def mda(rows, f):
    return best_subset(rows, f, lambda kept: distances(kept).max())


def smea(rows, f):
    return best_subset(rows, f, lambda kept: np.linalg.norm(kept - kept.mean(axis=0), 2))


def caf(rows, f):
    weights, found = np.ones(len(rows)), []
    while weights.sum() > len(rows) - 2 * f:
        mean = np.average(rows, axis=0, weights=weights)
        values, vectors = np.linalg.eigh((weights[:, None] * (rows - mean)).T @ (rows - mean) / weights.sum())
        found.append((values[-1], mean))
        scores = np.square((rows - mean) @ vectors[:, -1]) * (weights > 0)
        weights = weights * (1 - scores / scores.max())
    return min(found, key=lambda pair: pair[0])[1]


def distance_to_geometric_median(rows, point):
    """How far `point` is from optimal: the least norm of a subgradient of the mean distance to the rows."""
    offsets = rows - point
    lengths = np.linalg.norm(offsets, axis=1)
    on = lengths <= 1e-5 * np.median(lengths)
    pull = np.linalg.norm((offsets[~on] / lengths[~on, None]).sum(axis=0))
    return max(0, pull - on.sum()) / len(rows)
