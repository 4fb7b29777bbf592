"""A site: a worker process that joins a server elsewhere."""

import asyncio
import signal
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from byzwire.common.components.section import locate
from byzwire.common.errors import InputError
from byzwire.common.storage.checkpoints import CheckpointStore
from byzwire.common.storage.keys import CERTIFICATE, Keys
from byzwire.common.wire.prometheus import exporting
from byzwire.runtime.experiment import EXTERNAL_WORKERS, Experiment
from byzwire.runtime.settings import ExperimentSettings
from byzwire.runtime.warm_up import warm_up_links, warm_up_model
from byzwire.runtime.workers import make_workers
from byzwire.worker.attacks.base import BaseAttack
from byzwire.worker.client import Client, take_part
from byzwire.worker.connection import Route
from byzwire.worker.metrics import ClientCollector


def store_in(state: Path, worker: int) -> CheckpointStore:
    try:
        state.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"the state cannot be kept in {state}, which cannot be a folder: {error.strerror}"
        ) from None
    return CheckpointStore(state / f"worker-{worker}")


def work(
    settings: ExperimentSettings,
    ids: Sequence[int],
    address: str,
    keys: Keys | None,
    shard: Path | None,
    attack: BaseAttack | None,
    state: Path | None,
    patience: float,
    metrics: str | None,
) -> signal.Signals | None:
    """Work until the run is over. Returns the signal that ended the work early, if one did."""
    if settings.model.EXTERNAL:
        raise InputError(EXTERNAL_WORKERS)
    for worker in ids:
        if not 0 <= worker < settings.workers or ids.count(worker) > 1:
            raise InputError(f"--id {worker}: give each id once, from 0 to {settings.workers - 1}")
    if settings.private and not shard:
        raise InputError("--data: the experiment has no data.train, so each worker needs a file of its own")
    certificate = keys.read(CERTIFICATE) if keys else None
    routes = [Route(address, keys.token(worker) if keys else None, certificate, patience) for worker in ids]
    stores = {worker: store_in(state, worker) for worker in ids if state}
    experiment = Experiment(settings, locate(str(shard), Path.cwd()) if shard else None)
    participants = make_workers(experiment, ids, stores.get, attack)
    warm_up_model(experiment)
    warm_up_links(experiment.plan)
    clients = [Client(participant, route) for participant, route in zip(participants, routes, strict=True)]
    with exporting(metrics) if metrics else nullcontext() as registry:
        if registry:
            registry.register(ClientCollector(clients))
        return asyncio.run(take_part(clients, (signal.SIGINT, signal.SIGTERM)))
