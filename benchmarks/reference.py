"""Final loss on phishing for each method, chain and attack, against a separate float64 implementation.

Usage: python benchmarks/reference.py PATH_TO_PHISHING
"""

import logging
import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import byzwire

METHODS = ["byz-ef21-bc", "byz-ef21", "byz-vr-marina-2", "byz-dasha-page"]
ATTACKS = [None, "bit-flip", "label-flip", {"name": "alie", "z": 1.5}, {"name": "ipm", "z": 10}]
REFERENCE = {
    ("nnm", "trimmed-mean"): [0.2081, 0.2114, 0.2081, 0.2082, 0.2081],
    ("bucketing", "median"): [0.2081, 0.2152, 0.2148, 0.2083, 0.2175],
    ("mean",): [0.2081, 0.2300, 0.3405, 0.2082, None],  # None: training fails.
}
SEEDS = range(1, 6)
TOLERANCE = 0.004


def experiment(path, method, chain, attack, seed):
    links = {"uplink": {"name": "top-k" if "ef21" in method else "rand-k", "k": 6}}
    if method == "byz-ef21-bc":
        links["downlink"] = links["uplink"]
    return {
        "seed": seed,
        "rounds": 1000,
        "workers": 16,
        "data": {"train": path, "standardize": False},
        "model": {"kind": "logistic", "strength": 0.001, "intercept": False},
        "method": {"name": method, "step": 1.0, **links},
        "defense": {"tolerate": 3, "chain": chain},
        "attackers": [{"count": 3, "attack": attack}] if attack else [],
    }


def final_loss(settings):
    logging.disable(logging.WARNING)
    loss = byzwire.run(settings | {"eval_every": 1000}, simulate=True).summary["loss"]
    return float("inf") if loss is None else loss


def main(path):
    print("| Method | Chain | No attack | Bit flip | Label flip | ALIE 1.5 | IPM 10 |\n" + "|---" * 7 + "|")
    worst, mean_fails = 0.0, True
    with ProcessPoolExecutor() as pool:
        for method in METHODS:
            for chain, references in REFERENCE.items():
                cells = []
                for attack, reference in zip(ATTACKS, references, strict=True):
                    runs = [experiment(path, method, chain, attack, seed) for seed in SEEDS]
                    loss = median(pool.map(final_loss, runs))
                    cells.append(f"{loss:.4f}" if reference else f"{loss:.0f}")
                    if reference:
                        worst = max(worst, abs(loss - reference))
                    else:
                        mean_fails &= loss > 1
                print(f"| {method} | {', '.join(chain)} | {' | '.join(cells)} |", flush=True)
    print(f"\nLargest distance from the reference: {worst:.4f}. The mean fails under IPM: {mean_fails}.")
    return 0 if worst <= TOLERANCE and mean_fails else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
