"""What one container does before the others start: make and deal out the keys, and compile the kernels."""

import logging
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from byzwire.common.experiment import Experiment
from byzwire.common.keys import CERTIFICATE, token_name
from byzwire.common.settings.files import load
from byzwire.common.warm_up import warm_up_links, warm_up_server, warm_up_worker
from byzwire.containers import layout
from byzwire.keygen import make_keys
from byzwire.worker.attacks import ATTACKS
from byzwire.worker.participant import host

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
    settings = load(layout.EXPERIMENT, ATTACKS)
    deal_keys(layout.KEYS, settings.workers)
    experiment = Experiment(settings, shard)
    for warm_up in (warm_up_worker, warm_up_links, warm_up_server):
        warm_up(experiment)
    experiment.task.evaluate(experiment.initial_model())
    host(experiment, range(settings.honest, settings.workers), lambda _: None)
    log.info("the kernels are compiled")
