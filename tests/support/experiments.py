"""Small data sets and experiments."""

import numpy as np
import tomli_w

from byzwire.common.config.reading import plain
from byzwire.common.methods import METHODS
from byzwire.runtime.experiment import Experiment
from byzwire.runtime.settings import load

PAPER_METHODS = ["byz-vr-marina", "byz-vr-marina-2", "byz-dasha-page", "byz-ef21", "byz-ef21-bc"]
# The rest of the registry, but for the two whose rows are no gradients. They have tests of their own.
OTHER_METHODS = [name for name in METHODS.members if name not in (*PAPER_METHODS, "zo-sgd", "byz-diloco")]
PROTOCOL_ATTACKS = ["nan", "huge", "malformed", "replay", "stall", "flood"]


def make_blobs(rows=240, width=12, classes=2, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.uniform(-1, 1, (rows, width)).round(3) * (rng.random((rows, width)) < density)
    scores = features @ np.random.default_rng(1).normal(size=(width, classes))
    return features, (scores + 0.3 * rng.normal(size=scores.shape)).argmax(axis=1)


def write_libsvm(path, features, labels, first=1):
    lines = (
        " ".join([f"{label:g}", *(f"{j}:{float(value)!r}" for j, value in enumerate(row, first) if value)])
        for row, label in zip(features, labels, strict=True)
    )
    path.write_text("\n".join(lines) + "\n")
    return path


def write_blobs(path, **shape):
    return write_libsvm(path, *make_blobs(**shape))


def method_table(name, k=3, step=0.5):
    top_k, rand_k = ({"name": kind, "k": k} for kind in ("top-k", "rand-k"))
    options = {
        "byz-ef21-sgdm": {"uplink": top_k, "downlink": top_k},
        "sgd": {"uplink": rand_k, "momentum": 0.5},
        "diana": {"uplink": rand_k},
        "spider": {"uplink": rand_k, "period": 5, "epsilon": 1e-6, "step": step / 10},
        "ecq-sgd": {"uplink": rand_k},
        "double-squeeze": {"uplink": "sign", "downlink": top_k},
    }
    if name in options:
        return {"name": name, "step": step, "batch": 4} | options[name]
    if "ef21" not in name:
        return {"name": name, "step": step, "uplink": {"name": "rand-k", "k": k}, "batch": 4, "p": 0.2}
    link = {"name": "top-k", "k": k}
    return {"name": name, "step": step, "uplink": link, **({"downlink": link} if "bc" in name else {})}


def small(path, name="byz-ef21-bc", attack=None, **changes):
    """Seven workers, of which two are tolerated, and attack if an attack is given."""
    return {
        "seed": 3,
        "rounds": 30,
        "workers": 7,
        "data": {"train": str(path)},
        "method": method_table(name),
        "defense": {"tolerate": 2},
        "attackers": [{"count": 2, "attack": attack}] if attack else [],
    } | changes


def quadratic(dim, name="byz-ef21-bc", k=3, **changes):
    table = {
        "rounds": 10,
        "workers": 4,
        "model": {"kind": "quadratic", "dim": dim},
        "defense": {"tolerate": 1},
    }
    return table | {"method": method_table(name, k, step=0.05)} | changes


def phishing(folder, attack=None, **changes):
    """The run behind the reference losses."""
    return {
        "seed": 1,
        "data": {"train": str(folder / "phishing"), "standardize": False},
        "model": {"strength": 0.001, "intercept": False},
        "method": method_table("byz-ef21-bc", k=6, step=1.0),
        "defense": {"tolerate": 3},
        "attackers": [{"count": 3, "attack": attack}] if attack else [],
    } | changes


def prepare(table, shard=None):
    return Experiment(load(table), shard and str(shard))


def write_toml(path, table):
    path.write_text(tomli_w.dumps(plain(table)))
    return path


def same_model(a, b):
    return a.keys() == b.keys() and all(a[name].tobytes() == b[name].tobytes() for name in a)
