"""The files of a run's folder, and reading its results back."""

import csv
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from byzwire.common.errors import InputError

EXPERIMENT = "experiment.toml"
MODEL = "model.safetensors"
PRETRAINED = "model"  # The same model as transformers saves it.
BEST = "best"
TENSORBOARD = "tensorboard"

REPORTED = "reported_"  # How the columns of the workers' own figures start.
HISTORY = "history.csv"
SUMMARY = "summary.json"
CHECKPOINTS = "checkpoints"

SCORES = ("loss", "grad_norm_sq", "train_accuracy", "test_accuracy")
# The other keys of a summary and of a row of history, which a user's own figures cannot take.
TAKEN_NAMES = {
    *("format", "status", "reason", "round", "rounds", "dim", "bytes", "seconds", "reported", "left_out"),
    *("gradient_evaluations", "rejected_messages", "missed_replies", "share_of_rounds", "seconds_waited_for"),
    *("recall", "never_predicted", "best"),
    *(f"{layer}_bytes_{way}" for layer in ("message", "socket") for way in ("up", "down")),
}

Summary = dict[str, Any]


@dataclass(frozen=True)
class Scores:
    """The true objective at a model. None: this process has no data to measure it on."""

    loss: float | None = None
    grad_norm_sq: float | None = None
    train_accuracy: float | None = None
    test_accuracy: float | None = None
    others: dict[str, float] = field(default_factory=dict)  # Such as `validation_loss`, or a user's own.


def read_history(folder: Path) -> list[dict[str, Any]]:
    try:
        with (folder / HISTORY).open(newline="") as file:
            header, *rows = csv.reader(file)
        lists = (f"[{','.join(cell or 'null' for cell in row)}]" for row in rows)
        return [dict(zip(header, row, strict=True)) for row in json.loads(f"[{','.join(lists) or '[]'}]")]
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / HISTORY}: not a run's history: {error}") from None
