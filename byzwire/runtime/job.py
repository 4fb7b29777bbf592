"""A run to carry out, and the checks before any of its processes start."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from byzwire.common.config.plan import WORKER_VECTORS
from byzwire.common.config.stored import as_saved
from byzwire.common.errors import InputError
from byzwire.common.models.base import Task
from byzwire.runtime.experiment import Experiment
from byzwire.runtime.settings import ExperimentSettings
from byzwire.server.coordinator import ServedModel, Watcher
from byzwire.server.folder import RunFolder

Mode = Literal["server", "run", "simulation"]  # Where the workers are: elsewhere, here, or in this process.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """`watch` gives the watcher for as long as the rounds last."""

    settings: ExperimentSettings
    out: Path
    resume: bool = False
    started: float = field(default_factory=time.monotonic)
    watch: Callable[[], AbstractContextManager[Watcher | None]] = nullcontext
    resumable: bool = True
    task: Task | None = None  # In the place of the one that the settings name.

    @cached_property
    def settled(self) -> ExperimentSettings:
        """For a resume, with what stays the run's own."""
        return as_saved(self.settings, self.out) if self.resume else self.settings

    def prepare(self, mode: Mode) -> tuple[Experiment, ServedModel]:
        return prepare(self.settled, mode, self.task)

    def folder(self, experiment: Experiment) -> RunFolder:
        return RunFolder(self.out, experiment.plan, resume=self.resume, resumable=self.resumable)


def prepare(
    settings: ExperimentSettings, mode: Mode, task: Task | None = None
) -> tuple[Experiment, ServedModel]:
    """The experiment as its server sees it, and the first model. Refuses what cannot work."""
    if settings.tensorboard and not find_spec("tensorboard"):
        raise InputError("tensorboard: install byzwire with its extra, [tensorboard]")
    experiment = Experiment(settings, local=mode != "server", task=task)
    plan, workers = experiment.plan, settings.workers
    who = f"a server {'for' if mode == 'server' else 'with'} {workers} workers"
    here = workers * WORKER_VECTORS if mode == "simulation" else 0
    experiment.require_memory(who, plan.server_vectors + here, workers if mode == "run" else 0)
    if settings.target_grad_norm_sq is not None and experiment.private:
        raise InputError("target_grad_norm_sq: with private data the server cannot measure it; remove it")
    for _, attack in settings.groups():  # Refuse what their processes would.
        attack.watches(settings.honest, private=experiment.private)
        if mode != "server":
            attack.loss(experiment.task.loss(None), plan)
    model, attackers = experiment.served_model(), workers - settings.honest
    if not plan.chain.robust:
        log.warning("this run has no guarantee: one worker can move the mean anywhere")
    elif attackers > plan.tolerate:
        log.warning("this run has no guarantee: %d attackers, and tolerate is %d", attackers, plan.tolerate)
    if (quorum := plan.chain.quorum(workers, plan.tolerate)) > workers - plan.tolerate:
        need = f"to tolerate {plan.tolerate}, a round needs {quorum} of the {workers} workers"
        need += ". That also costs accuracy on uneven data; if you trust them all, set defense.tolerate = 0"
        log.warning("attackers can halt this run by leaving, though not spoil it: %s", need)
    return experiment, model
