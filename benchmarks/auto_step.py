"""How `step = "auto"` fares against multiples of itself.

Usage: python benchmarks/auto_step.py FOLDER, where FOLDER holds the LIBSVM files named below.
"""

import logging
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import byzwire

DATA = {"a9a": "logistic", "w8a": "logistic", "svmguide1": "logistic", "dna.scale": "softmax"}
METHODS = ["byz-vr-marina", "byz-vr-marina-2", "byz-dasha-page", "byz-ef21", "byz-ef21-bc"]
MULTIPLES = [0.25, 0.5, 2, 4]


def trial(path, method):
    logging.disable(logging.WARNING)
    settings = {
        "data": {"train": path},
        "eval_every": 1000,
        "model": {"kind": DATA[path.name]},
        "method": {"name": method},
        "defense": {"chain": ["nnm", "trimmed-mean"]},
        "attackers": [{"count": 3, "attack": {"name": "ipm", "z": 10}}],
    }
    with TemporaryDirectory() as folder:
        result = byzwire.run(settings, folder, simulate=True)
        step = tomllib.loads(Path(folder, "experiment.toml").read_text())["method"]["step"]
    losses = {1: result.summary["loss"]}
    for multiple in MULTIPLES:
        other = settings | {"method": {"name": method, "step": multiple * step}}
        losses[multiple] = byzwire.run(other, simulate=True).summary["loss"] or float("inf")
    best, start = min(losses, key=losses.get), result.history[0]["loss"]
    return f"{(start - losses[1]) / (start - losses[best]):.0%} ({best}x)"


if __name__ == "__main__":
    print("The share of the best step's fall in loss that auto reaches, and that best step:\n")
    print(f"| Data | {' | '.join(METHODS)} |\n" + "|---" * 6 + "|")
    with ProcessPoolExecutor() as pool:
        for name in DATA:
            cells = pool.map(trial, [Path(sys.argv[1], name)] * len(METHODS), METHODS)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
