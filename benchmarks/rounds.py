"""Whole rounds over gRPC with 16 worker processes, against Flower if PEERS_PYTHON is set.

Given the path of the phishing data set, it also times the simulation.
"""

import sys

import numpy as np
from reference import experiment
from timing import ask_peer

import byzwire

ONE_PERCENT = {"name": "top-k", "ratio": 0.01}


def network(dim, rounds, link):
    result = byzwire.run(
        {
            "rounds": rounds,
            "eval_every": rounds // 2,
            "model": {"kind": "quadratic", "dim": dim},
            "method": {"uplink": link, "downlink": link},
            "defense": {"tolerate": 3, "chain": ["median"]},
        }
    )
    sent = [row["socket_bytes_up"] + row["socket_bytes_down"] for row in result.history]
    seconds = result.summary["seconds"]
    return 1000 * seconds["median_round"], np.diff(sent)[-1] / (rounds // 2), seconds["startup"]


network(300, 2, ONE_PERCENT)  # So that the kernels are in numba's cache.
print(
    "| Round | byzwire, ms | Flower, ms | Ratio | Target | byzwire, bytes | Flower, bytes |\n"
    + "|---" * 7
    + "|"
)
flower = {
    dim: ask_peer("flower_rounds.py", "FedMedian", 16, 1, dim, rounds)
    for dim, rounds in [(300, 200), (10**6, 12)]
}
startups = []
for title, dim, rounds, link, target in [
    ("d = 300, dense", 300, 1000, "identity", "3x"),
    ("d = 1M, dense", 10**6, 30, "identity", "2x"),
    ("d = 1M, Top-1% both ways", 10**6, 100, ONE_PERCENT, "12x"),
    ("d = 5M, Top-1% both ways", 5 * 10**6, 20, ONE_PERCENT, "-"),
]:
    ms, sent, startup = network(dim, rounds, link)
    startups.append(startup)
    peer = flower.get(dim)
    theirs, size = (
        (f"{peer['ms']:.1f} | {peer['ms'] / ms:.1f}x", f"{peer['bytes']:,.0f}") if peer else ("- | -", "-")
    )
    print(f"| {title} | {ms:.1f} | {theirs} | {target} | {sent:,.0f} | {size} |", flush=True)
print(
    f"\nStart-up: {startups[0]:.2f} s" + (f"; Flower {flower[300]['startup']:.2f} s" if flower[300] else "")
)

for path in sys.argv[1:]:
    for method in ("byz-dasha-page", "byz-ef21"):
        settings = experiment(path, method, ["bucketing", "median"], "alie", seed=1) | {"rounds": 5000}
        seconds = byzwire.run(settings, simulate=True).summary["seconds"]
        print(f"Simulation, {method}: {5000 / (seconds['total'] - seconds['startup']):,.0f} rounds a second")
