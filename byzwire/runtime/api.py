"""`byzwire.run`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors.numpy import load_file

from byzwire.common.config.reading import Description
from byzwire.common.errors import InputError, RunError
from byzwire.common.numerics import Array
from byzwire.common.storage.results import MODEL, Summary, read_history
from byzwire.runtime import simulation
from byzwire.runtime.isolation import run_in_new_process
from byzwire.runtime.job import Job
from byzwire.runtime.settings import load

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """What a run's folder holds: summary.json, the rows of history.csv, and the model's tensors by name."""

    summary: dict[str, Any]
    history: list[dict[str, Any]]
    model: dict[str, Array]


def run(
    experiment: Description,
    out: str | PathLike[str] | None = None,
    simulate: bool = False,
    *,
    resume: bool = False,
) -> Result:
    """Train a model, with a server and its workers on this machine.

    Args:
        experiment: The path of an experiment file, or a dict of the same shape.
        out: The run's folder. Without it, nothing is kept on disk.
        simulate: Run in this process, instead of over gRPC on loopback.
        resume: Continue the run in `out` from its latest checkpoint.

    Raises InputError for bad input and RunError for a run that failed. A run that diverges is a result, and
    says so in `summary["status"]`.
    """
    with folder_for(out, resume) as folder:
        job = Job(load(experiment), folder, resume, resumable=out is not None)
        return result_of(job, simulation.simulate(job) if simulate else run_in_new_process(job))


@contextmanager
def folder_for(out: str | PathLike[str] | None, resume: bool) -> Iterator[Path]:
    if resume and out is None:
        raise InputError("resume: give `out`, the folder of the run to continue")
    with TemporaryDirectory(prefix="byzwire-") if out is None else nullcontext(out) as folder:
        yield Path(folder)


def result_of(job: Job, summary: Summary) -> Result:
    if summary["status"] == "interrupted":
        raise KeyboardInterrupt
    if summary["status"] == "failed":
        raise RunError(summary["reason"])
    if summary["status"] == "diverged":
        log.warning("%s", summary["reason"])
    return Result(summary, read_history(job.out), load_file(job.out / MODEL))


@contextmanager
def quiet() -> Iterator[None]:
    """For runs that are only compared with another, whose progress and warnings would mislead."""
    logger = logging.getLogger("byzwire")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
