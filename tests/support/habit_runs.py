"""Runs on the modules of habits.py, on any device."""

import numpy as np

import byzwire
from support import habits

ON_ROWS = [
    *[
        (factory, None)
        for factory in ("one", "squeezed", "sigmoid", "squeezed_sigmoid", "softmax", "log_softmax")
    ],
    *[("one", loss) for loss in ("with_logits", "weighted", "functional_bce", "own_with_logits")],
    *[("one", loss) for loss in ("mse", "own_squares", "soft_margin", "cross_entropy")],
    *[("two", loss) for loss in ("with_logits", "mse", "class_weights")],
    *[("sigmoid", "bce"), ("sigmoid", "own_bce"), ("squeezed_sigmoid", "mse"), ("squeezed", "with_logits")],
    *[
        ("softmax", "cross_entropy"),
        ("log_softmax", "nll"),
        ("one", "hinge"),
        ("features_first", "own_of_the_second"),
    ],
    *[
        ("in_a_dict", None),
        ("in_a_dict", "own_of_a_dict"),
        ("in_a_tuple", None),
        ("in_an_object", "cross_entropy"),
    ],
    *[(factory, None) for factory in ("Autocast", "Bfloat16", "OddBuffers", "OwnNorm")],
    *[
        (factory, None)
        for factory in ("Recurrent", "recurrent_in_evaluation_mode", "Ids", "cast_ids", "sparse_ids")
    ],
]
ON_DATASETS = [
    ("one", "dicts", {}),
    ("TakesTheDict", "dicts", {}),
    ("two", "dicts_of_lists", {}),
    ("TwoInputs", "triples", {"loss": "with_logits"}),
    ("Masked", "ragged", {"collate": "pad"}),
]


def rows_for(factory):
    return habits.IDS if "ids" in factory.lower() else habits.POINTS


def experiment(folder, factory, train=None, device="cpu", **code):
    np.savez(folder / "rows.npz", x=rows_for(factory), y=habits.LABELS)
    has_ids = "ids" in factory.lower() or factory == "Masked"
    named = {key: f"{habits.__file__}:{name}" for key, name in (code | {"factory": factory}).items() if name}
    return {
        "rounds": 40,
        "eval_every": 40,
        "workers": 3,
        "defense": {"tolerate": 0},
        "data": {"train": f"{habits.__file__}:{train}" if train else folder / "rows.npz"},
        "model": {"kind": "torch", "device": device, **named},
        "method": {"name": "sgd", "step": 3.0 if has_ids else 0.6, "batch": 16},
    }


def learns_from_rows(folder, factory, loss, device="cpu"):
    table = experiment(folder, factory, device=device, loss=loss)
    summary = byzwire.run(table, folder / "run", simulate=True).summary
    predicted = byzwire.load(folder / "run", trust_code=True).predict(rows_for(factory))
    assert summary["train_accuracy"] == (predicted == habits.LABELS).mean() > 0.97


def learns_from_a_dataset(folder, factory, train, code, device="cpu"):
    summary = byzwire.run(experiment(folder, factory, train, device, **code), simulate=True).summary
    assert summary["train_accuracy"] > 0.97 and min(summary["recall"].values()) > 0.9
