"""The models on disk while a run goes on: the latest, and the best by a validation figure."""

import json
import math
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from byzwire.common.config.schema import EarlyStopping
from byzwire.common.errors import RunError
from byzwire.common.numerics import Floats
from byzwire.common.storage.files import replacing_files
from byzwire.common.storage.results import BEST, EXPERIMENT

Save = Callable[[Floats, Path], None]  # Writes a model's files into that folder.
Figures = Mapping[str, float | None]

_FACTS = "best.json"
_LEAST_SECONDS_BETWEEN = 1.0
_RUN_TIME_PER_SAVE = 20  # As a multiple of what the save took.


class Keeper:
    """`offer` runs beside the rounds, right after an evaluation. It keeps nothing for a folder of None."""

    def __init__(
        self, folder: Path | None, save: Save, rule: EarlyStopping, history: Sequence[Figures]
    ) -> None:
        self.error: RunError | None = None
        self.best: dict[str, Any] | None = None  # Its round, and the figure's name and value.
        self._folder, self._save, self._rule = folder, save, rule
        self._next_at = time.monotonic() + _LEAST_SECONDS_BETWEEN
        if folder and history:
            with suppress(OSError, ValueError):
                best = json.loads((folder / BEST / _FACTS).read_text("utf-8"))
                if best["figure"] != rule.figure:  # The model there competes by the new figure.
                    row = next((row for row in history if row["round"] == best["round"]), {})
                    best |= {"figure": rule.figure, "value": row.get(rule.figure)}
                self.best = best if best["value"] is not None else None

    def offer(self, x: Floats, round: int, figures: Figures, *, last: bool) -> None:
        """The `last` model is written with the summary."""
        try:
            cost = self._rule.cost(figures)
            if cost < (self._rule.cost({self._rule.figure: self.best["value"]}) if self.best else math.inf):
                self.best = {"round": round, "figure": self._rule.figure, "value": figures[self._rule.figure]}
                self._write_best(x)
            if self._folder and round and not last and (start := time.monotonic()) >= self._next_at:
                with replacing_files(self._folder) as draft:
                    self._save(x, draft)
                self._next_at = start + max(
                    _LEAST_SECONDS_BETWEEN, _RUN_TIME_PER_SAVE * (time.monotonic() - start)
                )
        except RunError as error:
            self.error = error

    def _write_best(self, x: Floats) -> None:
        """With the settings, so that `predict` takes it as it does a run's folder."""
        if self._folder:
            with replacing_files(self._folder / BEST, last=_FACTS) as draft:
                self._save(x, draft)
                shutil.copyfile(self._folder / EXPERIMENT, draft / EXPERIMENT)
                (draft / _FACTS).write_text(json.dumps(self.best) + "\n", "utf-8")
