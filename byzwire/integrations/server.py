"""`byzwire.serve`: the server of a run, for a model that the user's program holds."""

import logging
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import numpy as np

from byzwire.common.config.reading import Description
from byzwire.common.errors import InputError
from byzwire.common.models.external import ExternalTask, sample_of
from byzwire.common.numerics import Floats
from byzwire.common.storage.keys import chosen_keys
from byzwire.common.storage.results import REPORTED, SCORES, TAKEN_NAMES, Scores
from byzwire.common.wire.figures import as_figures
from byzwire.common.wire.grpc_options import split_address
from byzwire.integrations import background
from byzwire.integrations.tensors import Tensors, read
from byzwire.runtime.api import Result, folder_for, result_of
from byzwire.runtime.job import Job
from byzwire.runtime.processes import on_signals
from byzwire.runtime.serving import Host
from byzwire.runtime.settings import load

log = logging.getLogger(__name__)


def serve(
    model: Any,
    experiment: Description,
    *,
    listen: str,
    out: str | PathLike[str] | None = None,
    keys: str | PathLike[str] | None = None,
    insecure: bool = False,
    evaluate: Callable[[Any], Mapping[str, Any]] | None = None,
    resume: bool = False,
    metrics: str | None = None,
) -> Result:
    """Be the server of sites that train in loops of their own, and return once the run is over.

    Args:
        model: A torch module, or a dict or a list of NumPy arrays. What it trains is what is shared, with any
            running statistics. It is changed in place, and at the end holds the saved model.
        experiment: The path of an experiment file, or a dict of the same shape. It needs no `model`.
        listen: HOST:PORT, where 0.0.0.0 is every interface.
        out: The run's folder. Without it, nothing is kept on disk.
        keys: The folder that `byzwire keys` made.
        insecure: Use no TLS, and let anyone join, in the place of `keys`.
        evaluate: Gives a dict of figures for `model`, every `eval_every` rounds, on another thread. By one
            named `loss` the server can tell a run that did harm.
        resume: Continue the run in `out` from its latest checkpoint.
        metrics: HOST:PORT for Prometheus.

    Raises InputError and RunError as `run` does. Ctrl-C stops it with a checkpoint.
    """
    split_address(listen, "listen")
    credentials, tensors = chosen_keys(keys, insecure), Tensors(model)
    settings = load(experiment, ["model={kind='external'}"])
    task = ExternalTask(tensors.to_share(), np.dtype(settings.precision), ordered=True)
    assert task.description
    for name, tensor in tensors.frozen().items():
        task.description.frozen.add(name=name, sample=sample_of(read(tensor)))

    def score(x: Floats) -> Scores:
        assert evaluate
        tensors.write(task.parameters.views(x))
        figures = as_figures(evaluate(model), "evaluate")
        if taken := sorted(name for name in figures if name in TAKEN_NAMES or name.startswith(REPORTED)):
            raise InputError(f"evaluate: a run's results have a `{taken[0]}` of their own; use another name")
        known = {name: figures.pop(name) for name in SCORES if name in figures}
        return Scores(**known, others=figures)

    if evaluate:
        task.score = score
    with folder_for(out, resume) as folder:
        job = Job(settings, folder, resume, resumable=out is not None, task=task)
        host, loop = Host(job, listen, credentials, metrics), background.loop()
        with on_signals(lambda: loop.call_soon_threadsafe(host.interrupt)):
            summary = background.start(host.run()).result()
        tensors.write(task.parameters.views(host.model.x))
        if summary["status"] == "finished" and summary["left_out"]:
            log.warning("the data of workers %s was left out of some rounds", summary["left_out"])
        return result_of(job, summary)
