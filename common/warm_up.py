"""Compiling or loading the kernels of an experiment ahead of time, so that no deadline pays for it."""

import numpy as np

from byzwire.common.experiment import Experiment
from byzwire.common.streams import uniform
from byzwire.common.vector_math import subtract_multiple
from byzwire.proto.byzwire_pb2 import DENSE, Reply

_SAMPLE = 1021


def _varied(size: int, experiment: Experiment) -> np.ndarray:
    return np.resize(uniform(0, _SAMPLE).astype(experiment.dtype), size)


def warm_up_links(experiment: Experiment) -> None:
    vector = _varied(experiment.context.width, experiment)
    for direction in (vector, np.frombuffer(vector.tobytes(), vector.dtype)):  # As made, and as received.
        subtract_multiple(vector.copy(), 0.0, direction)
    for codec in (experiment.context.uplink, experiment.context.downlink):
        sent = codec.contract(vector, 0, 0)
        received = codec.decode(
            Reply(encoding=sent.encoding), codec.encode(sent), 0, dense=sent.encoding == DENSE
        )
        for message in (sent, received):
            message.apply(vector)
        received.check(vector)
    codec.decode(Reply(overwrite=True), vector.tobytes(), 0, dense=True).check(vector)


def warm_up_server(experiment: Experiment) -> None:
    workers = experiment.settings.workers
    table = _varied(workers * 4, experiment).reshape(workers, 4)
    if experiment.chain.built_in:
        experiment.chain(table, np.arange(workers), experiment.tolerate, experiment.streams, 0)


def warm_up_worker(experiment: Experiment) -> None:
    experiment.task.warm_up(_varied(experiment.dim, experiment))
