"""Finished runs, read back from their folders and told apart by what differs between them.

Only text is read, so no code that an experiment names is run.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from byzwire.common.config.stored import read_settings
from byzwire.common.errors import InputError
from byzwire.common.storage import versions
from byzwire.common.storage.results import SUMMARY, read_history
from byzwire.sweeps.labels import brief, grouped, without_folders

INDEX = "sweep.json"
CELLS = "runs"

_NOT_A_SETTING = ("seed", "eval_every", "checkpoint_every", "method", "attackers", "defense")


class Facets(NamedTuple):
    setting: str
    defense: str
    attack: str
    method: str


@dataclass
class Trial:
    name: str
    table: dict[str, Any]  # For a sweep's cell, only the settings that were given.
    summary: dict[str, Any]
    history: list[dict[str, Any]] = field(default_factory=list)
    step: Any = None
    select: str | None = None  # What its sweep chooses steps by. None: it is a run of its own.
    chain: Any = None  # As it ran. The default depends on the release.
    facets: Facets = field(init=False)
    chosen: bool = True

    @property
    def finished(self) -> bool:
        return bool(self.summary["status"] == "finished")

    def sent(self, row: dict[str, Any], layer: str = "message") -> int:
        return int(row[f"{layer}_bytes_up"] + row[f"{layer}_bytes_down"])

    def first_at(self, metric: str, target: float) -> dict[str, Any] | None:
        return next((row for row in self.history if row[metric] is not None and row[metric] <= target), None)

    def level(self, metric: str) -> float | None:
        """The mean over the last tenth of the evaluations, which is steadier than the last alone.

        A figure that is measured only at the end is taken from there.
        """
        values = [row[metric] for row in self.history[-max(1, len(self.history) // 10) :]]
        return fmean(values) if values and None not in values else self.summary.get(metric)


def tally(trials: Iterable[Trial]) -> str:
    counts = Counter(trial.summary["status"] for trial in trials)
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def read_json(path: Path, newest: int = versions.SWEEP) -> dict[str, Any]:
    try:
        content = dict(json.loads(path.read_text("utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    versions.require_known(path, content.get("format", 0), newest)
    return content


def _run(folder: Path, name: str, table: dict[str, Any] | None = None, select: str | None = None) -> Trial:
    resolved = read_settings(folder)
    summary, history = read_json(folder / SUMMARY, versions.SUMMARY), read_history(folder)
    step, chain = resolved["method"]["step"], resolved["defense"]["chain"]
    return Trial(name, table or resolved, summary, history, step, select, chain)


def read(folders: Sequence[Path]) -> list[Trial]:
    trials = []
    for folder in folders:
        if (folder / INDEX).exists():
            index = read_json(folder / INDEX)
            for cell in index["cells"]:
                run, table = folder / CELLS / cell["name"], cell["settings"]
                if (run / SUMMARY).exists():
                    trials.append(_run(run, cell["name"], table, index["select"]))
                else:
                    summary = {"status": cell["status"], "reason": cell["reason"]}
                    trials.append(Trial(cell["name"], table, summary, select=index["select"], chosen=False))
        elif (folder / SUMMARY).exists():
            trials.append(_run(folder, folder.resolve().name))
        else:
            raise InputError(f"{folder} holds neither a run that has ended nor a sweep")
    _label(trials)
    _choose_steps(trials)
    return trials


def _block(table: dict[str, Any], key: str) -> dict[str, Any]:
    value = table.get(key, {})
    return dict(value) if isinstance(value, dict) else {"name": value}


def _titles(blocks: list[tuple[str, dict[str, Any]]]) -> list[str]:
    """Each name, followed by the options in which it differs from others of that name."""
    varying = {}
    for name, group in grouped(blocks, lambda block: block[0]).items():
        keys = {key for _, block in group for key in block}
        varying[name] = {key for key in keys if len({repr(block.get(key)) for _, block in group}) > 1}
    return [
        f"{name} {brief({key: v for key, v in block.items() if key in varying[name]})}".strip()
        for name, block in blocks
    ]


def _label(trials: list[Trial]) -> None:
    settings, defenses, attacks, methods = [], [], [], []
    shortened = without_folders([[trial.table, trial.chain] for trial in trials])
    for trial, (table, chain) in zip(trials, shortened, strict=True):
        method, defense = _block(table, "method"), _block(table, "defense")
        rest = {key: value for key, value in table.items() if key not in (*_NOT_A_SETTING, "data", "model")}
        data, model = _block(table, "data"), _block(table, "model")
        settings.append((brief(data.pop("train", model.get("kind", "private data"))), rest | data | model))
        defenses.append((brief(defense.pop("chain", chain or "default")), defense))
        groups = table.get("attackers", [])
        groups = [_block({"": group}, "") for group in (groups if isinstance(groups, list) else [groups])]
        active = [group for group in groups if group.get("count", 1)]
        counts = {"count": [group.get("count", 1) for group in active]}
        attacks.append((brief([group.get("attack") for group in active]), counts))
        if trial.select:
            method.pop("step", None)
            if optimiser := _block(method, "optimizer"):
                method["optimizer"] = {key: value for key, value in optimiser.items() if key != "lr"}
        methods.append((brief(method.pop("name", "byz-ef21-bc")), method))
    for trial, *titles in zip(trials, *map(_titles, (settings, defenses, attacks, methods)), strict=True):
        trial.facets = Facets(*titles)


def _cost(trial: Trial) -> tuple[float, ...]:
    """With a target, the bytes that it took. No figure of the test set is among these."""
    metric = (trial.select or "loss").replace("-", "_")
    level = trial.level(metric) if trial.finished else None
    if level is None:
        return math.inf, math.inf, math.inf
    target = trial.table.get("target_grad_norm_sq")
    if target is not None and (reached := trial.first_at("grad_norm_sq", target)):
        return 0.0, 0.0, trial.sent(reached)
    return 1.0, level if metric == "loss" else math.log(max(level, 1e-300)), 0.0


def _steps_of(trial: Trial) -> tuple[Any, Any]:
    method = _block(trial.table, "method")
    return method.get("step", "auto"), _block(method, "optimizer").get("lr")


def _choose_steps(trials: list[Trial]) -> None:
    """Among cells that differ only in the step and the seed, the step with the least mean cost."""
    ran = (trial for trial in trials if trial.select and trial.history)
    for group in grouped(ran, lambda trial: trial.facets).values():
        steps = grouped(group, _steps_of)
        best = min(steps.values(), key=lambda seeds: [*map(fmean, zip(*map(_cost, seeds), strict=True))])
        for trial in group:
            trial.chosen = any(trial is other for other in best)
