"""The files of a run's folder, and reading its results back."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from byzwire.common.errors import InputError

EXPERIMENT = "experiment.toml"
MODEL = "model.safetensors"
HISTORY = "history.csv"
SUMMARY = "summary.json"
CHECKPOINTS = "checkpoints"

Summary = dict[str, Any]


@dataclass(frozen=True)
class Scores:
    """The true objective at a model. None: this process has no data to measure it on."""

    loss: float | None = None
    grad_norm_sq: float | None = None
    train_accuracy: float | None = None
    test_accuracy: float | None = None


def read_history(folder: Path) -> list[dict[str, Any]]:
    try:
        with (folder / HISTORY).open(newline="") as file:
            header, *rows = csv.reader(file)
        lists = (f"[{','.join(cell or 'null' for cell in row)}]" for row in rows)
        return [dict(zip(header, row, strict=True)) for row in json.loads(f"[{','.join(lists) or '[]'}]")]
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / HISTORY}: not a run's history: {error}") from None
