"""An experiment with its data loaded and every default filled in: what each process builds first."""

import math
from typing import Literal

import numpy as np

from byzwire.common import plugins
from byzwire.common.aggregation.chain import Chain
from byzwire.common.arrays import Floats
from byzwire.common.data.dataset import Dataset
from byzwire.common.data.loading import load_private, load_shared
from byzwire.common.data.section import DataSection
from byzwire.common.errors import InputError
from byzwire.common.memory import (
    THREADS_BYTES,
    machine_memory,
    process_memory,
    require_memory,
    share_one_heap_if_limited,
)
from byzwire.common.methods.base import Context, Method
from byzwire.common.models import saved
from byzwire.common.models.saved import SavedModel
from byzwire.common.settings import terms
from byzwire.common.settings.schema import Settings
from byzwire.common.streams import Purpose, Streams
from byzwire.common.wire.codec import Codec

MAX_DIM = 1_000_000_000

# Arrays of the model's size, beside the table, that a server and a worker hold at their peaks.
_SERVER_VECTORS = 14
_WORKER_VECTORS = 9

Mode = Literal["server", "run", "simulation"]  # Where the workers are: elsewhere, here, or in this process.


class Experiment:
    """`shard` is the path of a worker's private data. `local` says that all the workers run here."""

    def __init__(self, settings: Settings, shard: str | None = None, *, local: bool = False) -> None:
        share_one_heap_if_limited()
        self.dtype = np.dtype(settings.precision)
        self.streams = Streams.from_seed(settings.seed)
        section, self.data = self._load(settings, shard, local)
        model = settings.model.resolve(self.data)
        self.task = model.bind(self.data, self.dtype, settings.honest, self.streams.key(Purpose.MODEL))
        self.dim = self.task.dim
        if self.dim > MAX_DIM:
            raise InputError(f"model: {self.dim:,} parameters are above the limit of {MAX_DIM:,}")
        self._require_memory("a worker", _WORKER_VECTORS)
        links = settings.defense.links_for(settings.method)
        self.chain = Chain(links)
        self.tolerate = settings.defense.tolerance(self.chain, settings.workers)
        self.method = self._resolve_method(settings)
        self.settings = settings.updated(
            data=section,
            model=model,
            method=self.method,
            defense=settings.defense.updated(tolerate=self.tolerate, chain=links),
            eval_every=settings.eval_every or max(1, min(settings.rounds, 10_000) // model.EVALUATIONS),
            checkpoint_every=settings.checkpoint_every or min(1000, max(100, settings.rounds // 5)),
        )
        width = self.method.width(self.dim)
        uplink = Codec(self.method.uplink, width, self.dtype, self.streams, Purpose.UPLINK)
        downlink = Codec(self.method.downlink, width, self.dtype, self.streams, Purpose.DOWNLINK)
        self.context = Context(
            *(self.dim, width, self.dtype, float(self.method.step), uplink, downlink, self.streams),
            schedule=self.method.schedule,
            weight_decay=self.method.weight_decay,
        )
        self.run_terms = terms.of_run(self.settings.as_table(), self.data.digest if self.data else None)
        self.terms = terms.of_handshake(self.run_terms, self.dim, settings.workers - settings.honest)

    @property
    def private(self) -> bool:
        return self.data is not None and self.data.private

    def _load(
        self, settings: Settings, shard: str | None, local: bool
    ) -> tuple[DataSection | None, Dataset | None]:
        section = settings.data or DataSection()
        if not settings.needs_data:
            if shard:
                raise InputError(f"--data: the {settings.model.kind} model takes no data")
            return None, None
        if section.train and not shard:
            return load_shared(section, self.dtype, settings.honest, self.streams)
        if local:
            raise InputError(
                "data.train: this key is required; give a data file or builtin:digits "
                "(for private data, use `byzwire server` and `byzwire worker --data`)"
            )
        path = shard or section.test
        has_width = not plugins.split(path) if path else settings.model.kind != "torch"  # A Dataset has none.
        _require_declarations(section, settings.method, has_width)
        return load_private(section, self.dtype, shard)

    def _resolve_method(self, settings: Settings) -> Method:
        rows = settings.data.rows if settings.data else None
        if rows is None:
            held = (self.data.shards or filter(None, [self.data.train])) if self.data else ()
            rows = min((shard.rows.size for shard in held), default=1)
        method = settings.method.resolve(self.dim, rows)
        if method.NEEDS_GRADIENTS and not self.task.has_gradient:
            raise InputError(
                f"method.name: {method.name} needs the model's `gradient`; add it, or use zo-sgd"
            )
        if method.schedule:
            method = method.updated(schedule=method.schedule.resolve(settings.rounds))
        if (
            min(rows, getattr(method, "batch", rows)) < self.task.least_batch
            and self.data
            and self.data.train
        ):
            raise InputError(
                f"method.batch: this model needs batches, and shards, of {self.task.least_batch} or more"
            )
        if method.step != "auto":
            return method
        smoothness = self.task.smoothness()
        if not 0 < smoothness < math.inf:
            raise InputError('method.step: "auto" finds no curvature to go by in this data; give a number')
        step = method.step_share(self.dim, settings.workers) / smoothness
        step *= self.task.flattening() if method.FOLLOWS_CURVATURE else 1
        # Two digits, so that machines whose arithmetic differs in the last bits agree on it.
        return method.updated(step=float(f"{step:.2g}"))

    def _require_memory(self, what: str, vectors: int, elsewhere: int = 0) -> None:
        """This process holds `vectors` arrays of the model's size, and others on this machine `elsewhere`."""
        size, what = self.dim * self.dtype.itemsize, f"with {self.dim:,} parameters, {what}"
        mend = "use fewer parameters or workers"
        require_memory(
            (vectors + elsewhere) * size, what, mend, in_one_process=vectors * size + THREADS_BYTES
        )

    def require_server_memory(self, mode: Mode) -> None:
        """Refuse a server that cannot fit, with its workers if they run on this machine."""
        workers = self.settings.workers
        server, theirs = self._server_vectors, workers * _WORKER_VECTORS
        match mode:
            case "server":
                self._require_memory(f"a server for {workers} workers", server)
            case "run":
                self._require_memory(f"a server with {workers} workers", server, elsewhere=theirs)
            case "simulation":
                self._require_memory(f"a server with {workers} workers", server + theirs)

    @property
    def _server_vectors(self) -> int:
        return self.method.TABLES * self.settings.workers + _SERVER_VECTORS

    @property
    def server_bytes(self) -> int:
        return self._server_vectors * self.dim * self.dtype.itemsize

    def staging_budget(self) -> int:
        """For replies that are still arriving: a quarter of the memory that the server does not need."""
        return max(0, int(min(machine_memory(), process_memory()[0]) - self.server_bytes) // 4)

    def initial_model(self) -> Floats:
        init = self.settings.model.init
        with np.errstate(over="ignore"):
            x = np.full(self.dim, init if isinstance(init, float) else 0.0, self.dtype)
            if init is None:
                self.task.start(x)
            elif isinstance(init, str):
                try:
                    self.task.load(x, SavedModel.read(init))
                except InputError as error:
                    raise InputError(f"model.init: {error}") from None
        if not np.isfinite(x).all():
            raise InputError(f"model.init: {init} is not finite in {self.dtype}")
        return x

    def saved_model(self, x: Floats) -> bytes:
        model = self.settings.model
        return saved.serialise(model.kind, self.task.tensors(x), self.data, model.SCALING_IN_METADATA)


def _require_declarations(section: DataSection, method: Method, has_width: bool) -> None:
    """One shard may lack a class or the last feature, so with private data nothing is inferred."""
    missing = {
        "data.features (the number of features)": has_width and not (section.features or section.columns),
        "data.classes (the labels, such as [0, 1])": section.classes is None and not section.regression,
        "data.rows (the rows that a typical worker holds)": section.rows is None and method.needs_rows,
        "data.center or data.scale (since data.standardize is true)": section.standardize is True
        and not section.declares_scaling,
        'method.step (a number, not "auto")': method.step == "auto",
    }
    if keys := [key for key, absent in missing.items() if absent]:
        start = "with --data" if section.train else "with no data.train"
        raise InputError(f"{start} the data is private, and the experiment must declare {', '.join(keys)}")
