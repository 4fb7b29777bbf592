"""The public `aggregate` and `top_k` against NumPy, and against ByzFL if PEERS_PYTHON is set."""

from functools import partial

import numpy as np
from timing import ask_peer, best_ms

import byzwire

rng = np.random.default_rng(0)


def report(work, ours, peer, theirs, target):
    print(f"| {work} | {ours:.2f} | {peer} | {theirs:.1f} | {theirs / ours:.1f}x | {target}x |", flush=True)


def sorted_median(table):
    columns = np.ascontiguousarray(table.T)
    columns.sort(axis=1)
    return (columns[:, (len(table) - 1) // 2] + columns[:, len(table) // 2]) / 2


def partitioned(vector, k):
    return np.argpartition(np.abs(vector), -k)[-k:]


print("| Work | byzwire, ms | Peer | Peer, ms | Ratio | Target |\n" + "|---" * 6 + "|")
for n, d, targets in [(16, 10**6, (30, 5)), (64, 10**6, (20, 3)), (256, 10**5, (10,))]:
    table = rng.standard_normal((n, d), np.float32)
    ours = best_ms(partial(byzwire.aggregate, table, "median"))
    peers = {"np.median": partial(np.median, table, axis=0), "transposed sort": partial(sorted_median, table)}
    for (peer, work), target in zip(peers.items(), targets, strict=False):
        report(f"median, {n} x {d:,}", ours, peer, best_ms(work, 3), target)

for d, target in [(10**6, 2), (10**7, 4)]:
    vector = rng.standard_normal(d, np.float32)
    ours, theirs = (best_ms(partial(work, vector, d // 100)) for work in (byzwire.top_k, partitioned))
    report(f"Top-1% of {d:,}", ours, "np.argpartition", theirs, target)

table = rng.standard_normal((16, 10**6), np.float32)
targets = {"trimmed-mean": 6, "krum": 6, "nnm, trimmed-mean": 10, "geometric-median": 3}
for chain, theirs in (ask_peer("byzfl_rules.py") or {}).items():
    ours = best_ms(partial(byzwire.aggregate, table, chain.split(", "), tolerate=3))
    report(f"{chain}, 16 x 1,000,000", ours, "ByzFL", theirs, targets[chain])
