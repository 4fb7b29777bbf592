"""Compiling or loading the kernels of an experiment ahead of time, so that no deadline pays for it."""

import numpy as np

from byzwire.common.components import State
from byzwire.common.compression.low_bit import LowBit
from byzwire.common.compression.message import Message
from byzwire.common.config.plan import Plan
from byzwire.common.numerics import Floats, ParameterSpec, subtract_multiple, uniform
from byzwire.common.numerics.vector_math import blend, pulled_change
from byzwire.proto.byzwire_pb2 import Reply
from byzwire.runtime.experiment import Experiment

_SAMPLE = 1021


def _varied(size: int, plan: Plan) -> Floats:
    return np.resize(uniform(0, _SAMPLE).astype(plan.parameters.dtype), size)


def _smallest(plan: Plan) -> Plan:
    """`low-bit` has no setting that depends on the model's size, so a tiny one compiles the same kernels."""
    if isinstance(plan.method.uplink, LowBit) and isinstance(plan.method.downlink, LowBit):
        return Plan(plan.settings, ParameterSpec({"x": (4,)}, plan.parameters.dtype))
    return plan


def warm_up_links(plan: Plan) -> None:
    plan = _smallest(plan)
    vector, statistics = _varied(plan.context.width, plan), plan.parameters.size - plan.parameters.trained
    for direction in (vector, np.frombuffer(vector.tobytes(), vector.dtype)):  # As made, and as received.
        subtract_multiple(vector.copy(), 0.0, direction)
    blend(few := vector[:1].copy(), 0.0, few)
    pulled_change(few, few, few, 0.0, few)
    for codec in (plan.context.uplink.for_sender(State()), plan.context.downlink.for_sender(State())):
        sent = codec.contract(vector, 0, 0)
        if plan.method.LOCAL_STEPS:
            sent = codec.drain(vector.copy(), 0, 0)
            sent.statistics = _varied(statistics, plan)
        received = codec.decode(Reply(encoding=sent.encoding), codec.encode(sent), 0, dense=codec.is_dense)
        for message in (sent, received):
            message.apply(vector)
        received.check(vector)
    Message(np.frombuffer(vector.tobytes(), vector.dtype), overwrite=True).check(vector)


def warm_up_server(plan: Plan) -> None:
    warm_up_links(plan)
    if plan.chain.built_in:
        rows = _varied(plan.settings.workers * 4, plan).reshape(-1, 4)
        plan.chain(rows, np.arange(len(rows)), plan.tolerate, plan.streams, 0)


def warm_up_model(experiment: Experiment) -> None:
    experiment.task.warm_up(_varied(experiment.task.dim, experiment.plan))
