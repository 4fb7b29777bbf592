"""The default chain on uneven data, under every attack on the values: 3 of 16 attack, with default settings.

    python benchmarks/uneven.py digits
    python benchmarks/uneven.py dna FOLDER    # which holds dna.scale and dna.scale.t
    python benchmarks/uneven.py fashion

A cell is the mean test accuracy over the seeds, and in brackets that of the chain without arc and clamp.
"""

import logging
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from sklearn.datasets import load_digits
from timing import header, row

import byzwire

EXAMPLES = Path(__file__).parents[1] / "examples"
SPLITS = {"iid": "iid", "Dirichlet 0.1": {"name": "dirichlet", "alpha": 0.1}, "by-label": "by-label"}
DEFENCES = [{}, {"chain": ["nnm", "trimmed-mean"]}]
ATTACKS = {
    "None": None,
    **{name: name for name in ("bit-flip", "label-flip", "gaussian", "alie", "ipm")},
    "ipm, z = 10": {"name": "ipm", "z": 10},
    **{name: name for name in ("min-max", "min-sum", "mimic")},
    **{f"{name}, optimal z": {"name": name, "z": "optimal"} for name in ("alie", "ipm")},
    **{name: f"{EXAMPLES}/attacks/uneven.py:{name}" for name in ("starve", "uphill", "backdoor")},
}
SOME = ["None", "bit-flip", "alie", "ipm, z = 10", "starve"]
DIGITS = {"data": {"train": "builtin:digits", "holdout": 0.2}}


def experiment(base, split, attack, defense, seed, count=3):
    attackers = [{"count": count, "attack": ATTACKS[attack]}] if ATTACKS[attack] else []
    data = base["data"] | {"split": split}
    return base | {"seed": seed, "eval_every": 1000, "data": data, "defense": defense, "attackers": attackers}


def accuracy(settings):
    return byzwire.run(settings, simulate=True).summary["test_accuracy"]


def backdoor_success(settings):
    """The share of the other digits that read as 0 once their blank corner is lit."""
    images, labels = load_digits(return_X_y=True)
    images[:, 0] = 16
    with TemporaryDirectory() as out:
        byzwire.run(settings, out, simulate=True)
        return (byzwire.load(out).predict(images[labels != 0]) == 0).mean()


def cell(pool, measure, base, split, attack, seeds, count=3):
    runs = [
        pool.map(measure, [experiment(base, split, attack, d, s, count) for s in seeds]) for d in DEFENCES
    ]
    return "{:.1f} ({:.1f})".format(*(100 * fmean(results) for results in runs))


def main(name, folder=None):
    base, attacks, splits, seeds = DIGITS, ATTACKS, SPLITS, (1, 2, 3)
    if name == "dna":
        base, attacks = {"data": {"train": f"{folder}/dna.scale", "test": f"{folder}/dna.scale.t"}}, SOME
    if name == "fashion":
        base = tomllib.loads((EXAMPLES / "fashion-mnist/mlp.toml").read_text()) | {"rounds": 400}
        base["model"]["factory"] = f"{EXAMPLES}/fashion-mnist/net.py:mlp"
        attacks, splits, seeds = SOME[:2] + SOME[3:], dict(list(SPLITS.items())[1:]), (1,)
    logging.disable(logging.WARNING)
    header("Attack", *splits)
    with ProcessPoolExecutor() as pool:
        for attack in attacks:
            row(attack, *(cell(pool, accuracy, base, split, attack, seeds) for split in splits.values()))
        for count in (1, 3) if name == "digits" else ():
            cells = (cell(pool, backdoor_success, base, s, "backdoor", seeds, count) for s in splits.values())
            row(f"The backdoor's success, with {count} of 16", *cells)


if __name__ == "__main__":
    main(*sys.argv[1:])
