"""`byzwire sweep`: run every cell of a grid that its folder does not hold yet, and tabulate them all."""

import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from byzwire.common.errors import InputError, RunError
from byzwire.common.numerics import cores
from byzwire.common.storage import versions
from byzwire.common.storage.files import locked, replacing, replacing_files
from byzwire.common.storage.results import SUMMARY
from byzwire.common.storage.spreadsheets import write_table
from byzwire.sweeps import executors, trials
from byzwire.sweeps.grid import Cell, Options, cells_of
from byzwire.sweeps.labels import brief, without_folders
from byzwire.sweeps.trials import CELLS, INDEX, Trial

RESULTS = "results.csv"
_FIGURES = ("rounds", "loss", "grad_norm_sq", "train_accuracy", "test_accuracy", "gradient_evaluations")
_MOST_PENDING = 2000

Progress = Callable[[int], AbstractContextManager[Callable[[int, str], None]]]


class Where(NamedTuple):
    network: bool
    jobs: int | None
    dask: str | None


def run_sweep(
    file: Path, out: Path, overrides: Iterable[str], progress: Progress, where: Where, *, resume: bool
) -> list[Trial]:
    network, jobs, dask = where
    cells, options = cells_of(file, overrides)
    _claim(out, cells, network, resume)
    with locked(out / CELLS / ".lock", out):
        scratch = out / CELLS / ".scratch"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        faults = {cell.name: ("refused", cell.refusal) for cell in cells if cell.refusal}
        todo = [c for c in cells if not c.refusal and not (out / CELLS / c.name / SUMMARY).exists()]
        size = max(1, min(len(todo), jobs or (1 if network else cores.available())))
        try:
            with executors.cluster(dask) if dask else executors.pool(size, scratch) as executor:
                _write_index(out, cells, options, network, faults)
                with progress(len(cells)) as show:
                    done = len(cells) - len(todo)
                    show(done, f"{len(todo)} to run")
                    for cell, outcome in _outcomes(executor, todo, network, None if dask else scratch):
                        if isinstance(outcome, dict):
                            _store(outcome, out / CELLS / cell.name)
                        else:
                            faults[cell.name] = outcome
                        show(done := done + 1, cell.name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        _write_index(out, cells, options, network, faults)
        found = trials.read([out])
        write_table(out / RESULTS, map(_row, without_folders([cell.values for cell in cells]), found))
    if not any(trial.history for trial in found):
        first = found[0].summary
        raise (InputError if first["status"] == "refused" else RunError)(first["reason"])
    return found


def _claim(out: Path, cells: Sequence[Cell], network: bool, resume: bool) -> None:
    if (out / INDEX).exists():
        index = trials.read_json(out / INDEX)
        if index["network"] != network:
            how = "on the network" if index["network"] else "in simulation"
            raise InputError(f"{out} holds a sweep that ran {how}")
        # A cell whose files have changed has another name, but is still in the grid, and runs again.
        ran = [cell for cell in index["cells"] if (out / CELLS / cell["name"]).exists()]
        text = partial(json.dumps, sort_keys=True, default=str)
        known = {cell.name for cell in cells} | {text(cell.table) for cell in cells}
        if not resume and any(known.isdisjoint([cell["name"], text(cell["settings"])]) for cell in ran):
            raise InputError(f"{out} holds another sweep; use a new folder, or --resume to replace its table")
    elif out.exists() and (not out.is_dir() or any(path.name != CELLS for path in out.iterdir())):
        raise InputError(f"{out} is not an empty folder or a sweep's; choose another")


def _outcomes(
    executor: Executor, cells: Sequence[Cell], network: bool, scratch: Path | None
) -> Iterable[tuple[Cell, executors.Outcome]]:
    waiting, pending = iter(cells), dict[Future[executors.Outcome], Cell]()
    try:
        while True:
            for cell in islice(waiting, _MOST_PENDING - len(pending)):
                pending[executor.submit(executors.run_cell, cell.table, network, scratch)] = cell
            if not pending:
                return
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                yield pending.pop(future), future.result()
    except BrokenExecutor:
        raise RunError("a process died, perhaps for lack of memory; go on with fewer --jobs") from None


def _store(files: dict[str, bytes], folder: Path) -> None:
    """The summary goes last, since it marks the cell as done."""
    with replacing_files(folder, last=SUMMARY) as draft:
        for name, content in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_bytes(content)


def _write_index(
    out: Path, cells: Sequence[Cell], options: Options, network: bool, faults: dict[str, Any]
) -> None:
    """A cell's status here counts only if it has no folder."""
    entries = [
        {"name": cell.name, "settings": cell.table, "status": status, "reason": reason}
        for cell in cells
        for status, reason in [faults.get(cell.name, ("not run", None))]
    ]
    index = {"format": versions.SWEEP, "network": network, "select": options.select, "cells": entries}
    with replacing(out / INDEX) as draft:
        draft.write_text(json.dumps(index, default=str) + "\n", "utf-8")


def _row(values: dict[str, Any], trial: Trial) -> dict[str, Any]:
    """No times, so that equal sweeps give equal tables."""
    summary, sent = trial.summary, trial.summary.get("bytes", {}).get("message", {})
    return {
        **{key: brief(value) for key, value in values.items()},
        "status": summary["status"],
        "step": trial.step,
        "best_step": trial.chosen and trial.finished,
        **{name: summary.get(name) for name in _FIGURES},
        **{f"message_bytes_{way}": sent.get(way) for way in ("up", "down")},
        "reason": summary["reason"],
        "folder": f"{CELLS}/{trial.name}" if trial.history else None,
    }
