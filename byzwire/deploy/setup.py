"""What one container does before the others start: make and deal out the keys, and compile the kernels."""

import logging
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from byzwire.common.models.custom import OnDevice
from byzwire.common.storage.keys import CERTIFICATE, token_name
from byzwire.deploy import paths
from byzwire.deploy.keys import make_keys
from byzwire.runtime.experiment import Experiment
from byzwire.runtime.settings import load
from byzwire.runtime.warm_up import warm_up_model, warm_up_server
from byzwire.runtime.workers import make_workers

log = logging.getLogger(__name__)


def deal_keys(volumes: Path, workers: int) -> None:
    """Only once, so that a token that was deleted stays revoked. The server's certificate is written last."""
    if (volumes / "server" / CERTIFICATE).exists():
        return
    with TemporaryDirectory() as folder:
        made = Path(folder)
        make_keys(made, workers, ["server"])
        for worker in range(workers):
            for name in (CERTIFICATE, token_name(worker)):
                shutil.copy(made / name, volumes / f"worker-{worker}")
        for path in sorted(made.iterdir(), key=lambda path: path.name == CERTIFICATE):
            shutil.copy(path, volumes / "server")
    log.info("made keys for %d workers", workers)


def set_up(shard: str | None = None) -> None:
    settings = load(paths.EXPERIMENT)
    deal_keys(paths.KEYS, settings.workers)
    experiment = Experiment(settings, shard)
    warm_up_model(experiment)
    warm_up_server(experiment.plan)
    if not isinstance(settings.model, OnDevice):  # Else it would take long, and compile nothing.
        experiment.task.evaluate(experiment.served_model().x)
    make_workers(experiment, range(settings.honest, settings.workers))
    log.info("the kernels are compiled")
