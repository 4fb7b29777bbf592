"""Byz-DiLoCo: many local steps, and then a few bits a value each way, with the defence between.

It joins DiLoCo (Douillard et al. 2023) to the error feedback of Byz-EF21-BC. The combination has no proof.

    worker i:  starts at w and steps to x_i;  e_i = b e_i + w - x_i;  sends c_i = C(e_i);  e_i -= c_i
    server:    g = Agg(c_1..c_n);  u = m u + g;  e = b e - step (g + m u);  sends s = C(e);  e -= s
    everyone:  w += s

b is below 1 because a change that did not get through is made again by the next round's steps. If the errors
kept all of it, they would add it up and overshoot, and where the local steps converge the run would diverge.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from byzwire.common.components import AnyCase, BadKeyError, State, setting
from byzwire.common.compression.message import Message
from byzwire.common.compression.plain import Identity
from byzwire.common.methods.algorithms import ServerAlgorithm, WorkerAlgorithm
from byzwire.common.methods.base import AnyCompressor, Method
from byzwire.common.methods.feedback import NoFeedback
from byzwire.common.methods.local_steps import OPTIMIZERS, InnerOptimiser, LocalSteps
from byzwire.common.methods.parts import Downlink, Optimiser, Parts
from byzwire.common.numerics import Floats, cores, long_kernel
from byzwire.common.wire.broadcasts import Broadcast, point_id
from byzwire.proto import byzwire_pb2 as pb

_FEW_VALUES = 512


class Diloco(Method):
    LOCAL_STEPS = True

    name: str = "byz-diloco"
    step: Annotated[Annotated[float, Field(gt=0)] | Literal["auto"], AnyCase] = setting(1.0)
    uplink: AnyCompressor = setting("low-bit")
    downlink: AnyCompressor = setting("low-bit")
    local_steps: int = setting(30, "A worker's own steps in each round.", ge=1, le=10**9)
    momentum: float = setting(0.5, "That of the server's Nesterov step.", ge=0, lt=1)
    memory: float = setting(
        0.75, "The share of what a link lost that is sent with the next change.", ge=0, le=1
    )
    batch: int = setting(32, "The rows in a minibatch.", ge=1)
    optimizer: Annotated[InnerOptimiser, OPTIMIZERS.validator] = setting(
        "adamw", "What takes the local steps.", validate_default=True
    )

    @model_validator(mode="after")
    def _decay_is_local(self) -> Self:
        if self.weight_decay:
            raise BadKeyError("weight_decay", "the local steps apply it; set method.optimizer.weight_decay")
        return self

    def parts(self) -> Parts:
        estimator = LocalSteps(self.local_steps, self.batch, self.optimizer, self.memory)
        return Parts(estimator, SendChange(), Nesterov(self.momentum, self.memory), BroadcastChange())

    @property
    def steps_per_round(self) -> int:
        return self.local_steps

    def with_local_rate(self, rates: Mapping[str, float]) -> Self:
        return self.updated(optimizer=self.optimizer.filled(lr=rates[self.optimizer.name]))

    def resolve(self, dim: int, rows: int) -> Self:
        # So few values fit in a packet or two, and may differ too much in size to share a block's scales.
        exact = {"uplink", "downlink"} - self.model_fields_set if dim <= _FEW_VALUES else ()
        method = super().resolve(dim, rows).updated(**dict.fromkeys(exact, Identity()))
        return method.updated(step=1.0 if self.step == "auto" else self.step)


class SendChange(NoFeedback):
    """The local steps add their change to `error`, so all that is left to do is to send it."""

    mirrored: ClassVar[Mapping[str, str]] = {}

    def send(self, worker: WorkerAlgorithm) -> Message:
        return worker.codec.drain(worker.estimate(), worker.id, worker.round)


@long_kernel
def _nesterov(error: Floats, velocity: Floats, direction: Floats, factors: Floats) -> None:
    m, step, memory = factors
    for j in range(error.size):
        velocity[j] = m * velocity[j] + direction[j]
        error[j] = memory * error[j] - step * (direction[j] + m * velocity[j])


@dataclass
class Nesterov(Optimiser):
    """It moves the server's own point, which is kept as its offset from the shared one."""

    momentum: float
    memory: float

    def step(self, server: ServerAlgorithm, direction: Floats) -> None:
        vectors = server.downlink.error, server.downlink.velocity, direction
        factors = np.array([self.momentum, server.context.step, self.memory], direction.dtype)

        def move(span: tuple[int, int]) -> None:
            error, velocity, part = (vector[span[0] : span[1]] for vector in vectors)
            _nesterov(error, velocity, part, factors)

        cores.by_blocks(move, 1, direction.size, 1024)


class BroadcastChange(Downlink):
    """The server's x is the shared point w, so the model that it scores and saves is the workers'.

    The latest broadcast is in the state as its bytes, since a resume cannot make it again.
    """

    compresses = True

    def start(self, server: ServerAlgorithm) -> None:
        x = server.state.x
        error, velocity = (np.zeros(server.context.width, x.dtype) for _ in range(2))
        server.downlink = State(error=error, velocity=velocity)
        server.downlink.point = server.downlink.point_before = point_id(x.data)

    def finish(self, server: ServerAlgorithm) -> None:
        state, x, width = server.downlink, server.state.x, server.context.width
        message = server.codec.drain(state.error, 0, server.round)
        message.statistics = x[width:] if x.size > width else None
        message.apply(x[:width])
        state.sent = np.frombuffer(server.codec.encode(message), np.uint8)
        state.point_before, state.point = state.point, point_id(state.sent.data, after=state.point)

    def broadcast(self, server: ServerAlgorithm) -> Broadcast:
        codec, state = server.codec, server.downlink
        head = pb.Broadcast(round=server.round, encoding=codec.compressor.ENCODING)
        message = codec.decode(head, state.sent.data, 0, dense=codec.is_dense)
        return Broadcast(server.round, message, point=state.point)

    def follow(self, worker: WorkerAlgorithm, message: Message) -> None:
        x, width = worker.state.x, worker.context.width
        message.apply(x[:width])
        if message.statistics is not None:
            x[width:] = message.statistics
