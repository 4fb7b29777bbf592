"""Train a CNN on MNIST, tune each attack on some held-out images, and audit it on others at a radius of 0.2.

Usage: python benchmarks/audit_mnist.py MNIST_IMAGES FOLDER
"""

import json
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import byzwire
from byzwire.auditing.saved_runs import examples_of

RUN = Path(sys.argv[2])
TRIALS, TUNING, TUNING_BUDGET, AUDITED, BUDGET = 12, slice(100, 120), 4000, slice(54), 50_000
ZOHA = {
    "step": [0.25, 0.5, 1, 2],
    "mu": [0.05, 0.15, 0.5],
    "batch": [10, 25, 50, 100],
    "floor": [0.03, 0.3, 1],
}
SPACES = {
    "zoo": {"step": [0.25, 0.5, 1, 2], "coordinates": [16, 32, 64, 128], "mu": [0.005, 0.05, 0.5]},
    "pgd-nes": {
        "step": [0.1, 0.25, 0.5, 1],
        "sigma": [0.005, 0.05, 0.5],
        "pairs": [5, 12, 25, 50],
        "momentum": [0, 0.5, 0.9],
    },
    **dict.fromkeys(["zoha-gauss", "zoha-gauss-dc", "zoha-diag", "zoha-diag-dc"], ZOHA),
    "nattack": {"step": [0.1, 0.3, 1, 3], "sigma": [0.1, 0.3, 1], "batch": [20, 50, 100, 300]},
    "evolutionary": {"sigma": [0.003, 0.01, 0.03], "share": [0.02, 0.05, 0.2], "period": [15, 30, 60]},
}


def run(attack, span, budget, targeted):
    model = byzwire.load(RUN, trust_code=True)
    examples = examples_of(model, None, 0, span)
    options = {"radius": 0.2 * 255, "bounds": (0, 255), "budget": budget, "targeted": targeted}
    return byzwire.audit(model.scores, examples.inputs, examples.labels, attacks=attack, **options)


def tune_and_audit(name):
    """Every attack gets its defaults and as many random settings. A failure costs four times the budget."""

    def cost(attack):
        outcomes = run(attack, TUNING, TUNING_BUDGET, False).outcomes[name]
        return sum(
            math.log(4 * TUNING_BUDGET if one.adversarial is None else one.queries) for one in outcomes
        )

    rng = np.random.default_rng(0)
    drawn = (
        {key: values[rng.integers(len(values))] for key, values in SPACES[name].items()}
        for _ in range(TRIALS - 1)
    )
    best = min(({"name": name, **options} for options in [{}, *drawn]), key=cost)
    return best, [run(best, AUDITED, BUDGET, targeted).summary[name] for targeted in (False, True)]


if __name__ == "__main__":
    if not RUN.exists():
        settings = {
            "data": {"train": sys.argv[1], "holdout": 0.2},
            "model": {
                "kind": "torch",
                "factory": f"{Path(__file__).parents[1]}/examples/fashion-mnist/net.py:cnn",
            },
            "method": {"name": "byz-ef21-sgdm", "step": 0.2, "schedule": "cosine"},
            "workers": 4,
        }
        print(f"Held-out accuracy: {byzwire.run(settings, RUN).summary['test_accuracy']:.2%}", flush=True)
    with ProcessPoolExecutor() as pool:
        for best, summaries in pool.map(tune_and_audit, list(SPACES)[::-1]):
            print(json.dumps(best), *map(json.dumps, summaries), sep="\n  ", flush=True)
