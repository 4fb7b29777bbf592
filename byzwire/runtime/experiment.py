"""From settings to a run's pieces: the data, the model on it, and the plan with every default filled in."""

import math
from pathlib import Path

import numpy as np

from byzwire.common.aggregation.chain import Chain
from byzwire.common.config.described import for_sites
from byzwire.common.config.plan import WORKER_VECTORS, Plan
from byzwire.common.config.schema import Settings
from byzwire.common.data.dataset import Dataset
from byzwire.common.data.loading import load_private, load_shared
from byzwire.common.data.section import DataSection
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError, ReloadError
from byzwire.common.memory import THREADS_BYTES, require_memory, share_one_heap_if_limited
from byzwire.common.methods.base import Method
from byzwire.common.models.base import Model, Task
from byzwire.common.models.custom import OnDevice
from byzwire.common.models.saved import SavedModel, save_model
from byzwire.common.numerics import Floats, Purpose, Streams, cores
from byzwire.common.storage.results import MODEL
from byzwire.runtime.settings import ExperimentSettings
from byzwire.server.coordinator import ServedModel

MAX_DIM = 1_000_000_000
EXTERNAL_WORKERS = (
    "model.kind: an external model is trained by `byzwire server`, with sites that call byzwire.join"
)


class Experiment:
    """`shard` is the path of a worker's private data. `local` says that all the workers run here.

    `task` stands in for the one that the settings name.
    """

    def __init__(
        self,
        settings: ExperimentSettings,
        shard: str | None = None,
        *,
        local: bool = False,
        task: Task | None = None,
    ) -> None:
        if isinstance(settings.model, OnDevice):
            threads = cores.share(settings.workers if local else 1)
            settings = settings.updated(model=settings.model.filled(threads=threads))
        section, model = self._bind(settings, shard, local, task)
        self.task.batch = getattr(settings.method, "batch", None)
        self.task.tracks_gradient |= settings.target_grad_norm_sq is not None
        if self.task.dim > MAX_DIM:
            raise InputError(f"model: {self.task.dim:,} parameters are above the limit of {MAX_DIM:,}")
        if not model.EXTERNAL:
            self.require_memory("a worker", WORKER_VECTORS)
        chain = settings.defense.chain_for(settings.method)
        tolerate = settings.defense.tolerance(Chain(chain), settings.workers)
        defense, method = (
            settings.defense.updated(tolerate=tolerate, chain=chain),
            self._resolve_method(settings),
        )
        steps = method.steps_per_round
        every = math.ceil(min(1000, max(100, settings.rounds * steps // 5)) / steps)
        self.settings = settings.updated(data=section, model=model, method=method, defense=defense).filled(
            eval_every=max(1, min(settings.rounds, 10_000) // model.EVALUATIONS),
            checkpoint_every="auto" if model.EXTERNAL else every,
        )
        self.plan = Plan(self.settings, self.task.parameters, self.data.digest if self.data else None)

    def _bind(
        self, settings: Settings, shard: str | None, local: bool, task: Task | None
    ) -> tuple[DataSection | None, Model]:
        dtype, streams = np.dtype(settings.precision), Streams.from_seed(settings.seed)
        section, self.data = _load(settings, shard, local, streams)
        model = settings.model.resolve(self.data)
        try:
            self.task: Task = task or model.bind(
                self.data, dtype, settings.honest, streams.key(Purpose.MODEL)
            )
        except ReloadError as error:
            assert settings.data
            return self._bind(
                settings.updated(data=settings.data.updated(**error.changes)), shard, local, task
            )
        return section, model

    @property
    def private(self) -> bool:
        return self.data is not None and self.data.private

    def _resolve_method(self, settings: Settings) -> Method:
        task, rows = self.task, settings.data.rows if settings.data else None
        if rows is None:
            held = (self.data.shards or filter(None, [self.data.train])) if self.data else ()
            rows = min((shard.rows.size for shard in held), default=1)
        method = settings.method.resolve(task.parameters.trained, rows)
        if not settings.model.EXTERNAL:
            method = method.with_local_rate(task.local_rates)
        method = method.updated(schedule=method.schedule.resolve(settings.rounds))
        if method.parts().estimator.needs_gradients and not task.has_gradient:
            raise InputError(
                f"method.name: {method.title} needs the model's `gradient`; add it, or use zo-sgd"
            )
        if self.data and self.data.train and min(rows, getattr(method, "batch", rows)) < task.least_batch:
            raise InputError(
                f"method.batch: the model needs batches and shards of {task.least_batch} or more"
            )
        if method.step != "auto":
            return method
        if not 0 < (smoothness := task.smoothness()) < math.inf:
            raise InputError('method.step: "auto" finds no curvature to go by in this data; give a number')
        step = method.step_share(task.dim, settings.workers) / smoothness * method.step_gain(task.flattening)
        # Two digits, so that machines whose arithmetic differs in the last bits agree on it.
        return method.updated(step=float(f"{step:.2g}"))

    def memory(self, vectors: int, processes: int = 1) -> int:
        """The bytes for the model, for so many arrays of its size, and for so many processes' batches."""
        task = self.task
        return (
            vectors * task.dim * task.parameters.dtype.itemsize
            + task.held_bytes
            + processes * task.step_bytes
        )

    def require_memory(self, what: str, vectors: int, forked: int = 0) -> None:
        """This process holds `vectors` arrays of the model's size, and forks so many workers."""
        share_one_heap_if_limited()
        what = f"with {self.task.dim:,} parameters, {what}"
        mend = "use fewer parameters or workers" + (", or a smaller batch" if self.task.step_bytes else "")
        needed = self.memory(vectors + forked * WORKER_VECTORS, 1 + forked)
        # The model is in this process's address space already.
        own = self.memory(vectors) - self.task.held_bytes + THREADS_BYTES
        require_memory(needed, what, mend, in_one_process=own)

    def first_values(self) -> Floats:
        model, task = self.settings.model, self.task
        with np.errstate(over="ignore"):
            x = np.full(task.dim, model.init if isinstance(model.init, float) else 0.0, task.parameters.dtype)
            if model.init is None or model.EXTERNAL:
                task.start(x)
            elif isinstance(model.init, str):
                try:
                    task.load(x, SavedModel.read(model.init))
                except InputError as error:
                    raise InputError(f"model.init: {error}") from None
        if not np.isfinite(x).all():
            raise InputError(f"model.init: {model.init} is not finite in {x.dtype}")
        return x

    def served_model(self) -> ServedModel:
        model, task, description = self.settings.model, self.task, None
        if task.description and (settings := for_sites(self.settings)):
            description = task.description
            description.settings = settings

        def save(x: Floats, folder: Path) -> None:
            save_model(folder / MODEL, model, task.tensors(x), self.data)
            task.export(x, folder)

        return ServedModel(self.first_values(), save, task.evaluate, description, task.conclude)


def _load(
    settings: Settings, shard: str | None, local: bool, streams: Streams
) -> tuple[DataSection | None, Dataset | None]:
    section, dtype = settings.data or DataSection(), np.dtype(settings.precision)
    if settings.model.EXTERNAL and local:
        raise InputError(EXTERNAL_WORKERS)
    if not settings.needs_data:
        if shard:
            raise InputError(f"--data: the {settings.model.kind} model takes no data")
        return None, None

    def read(path: str, section: DataSection, role: str) -> Source:
        return settings.model.read(path, section, dtype, role)

    if section.train and not shard:
        return load_shared(section, read, dtype, settings.honest, streams)
    if local:
        raise InputError(
            "data.train: this key is required; give a data file or builtin:digits "
            "(for private data, use `byzwire server` and `byzwire worker --data`)"
        )
    # One shard may lack a class or the last feature, so with private data nothing is inferred.
    model, method = settings.model, settings.method
    has_width = model.needs_width(shard or section.test or section.validation_file)
    missing = {
        "data.features (the number of features)": has_width and not (section.features or section.columns),
        "data.classes (the labels, such as [0, 1], or a file of them)": model.needs_classes
        and not (section.classes or section.regression),
        "data.rows (the rows that a typical worker holds)": section.rows is None and method.needs_rows,
        "data.center or data.scale (since data.standardize is true)": section.standardize is True
        and not section.declares_scaling,
        'method.step (a number, not "auto")': method.step == "auto",
    }
    if keys := [key for key, absent in missing.items() if absent]:
        start = "with --data" if section.train else "with no data.train"
        raise InputError(f"{start} the data is private, and the experiment must declare {', '.join(keys)}")
    return load_private(section, read, dtype, shard)
