"""What a method is.

A round goes: the server half makes a Broadcast; each worker half follows it and replies with a Message;
the message changes that worker's row of the server's table; the server half steps by the aggregate of the
rows. A worker starts, in round 0 and at each resync, from a snapshot instead.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from byzwire.common.arrays import DType, Floats, Stateful
from byzwire.common.component import AnyCase, BadKeyError, Component
from byzwire.common.compressors import COMPRESSORS
from byzwire.common.compressors.base import Compressor
from byzwire.common.compressors.identity import Identity
from byzwire.common.methods.schedules import SCHEDULES, Schedule
from byzwire.common.models.base import Loss
from byzwire.common.streams import Purpose, Streams
from byzwire.common.vector_math import subtract_multiple
from byzwire.common.wire.codec import Codec
from byzwire.common.wire.message import Message

AnyCompressor = Annotated[Compressor, COMPRESSORS.validator]


@dataclass(slots=True)
class Broadcast:
    round: int
    message: Message
    phase: int = 0  # The method's own word on what to do this round, such as the side of its coin.
    snapshot: bool = False  # The message is the point to start from.
    checkpoint: int = 0  # If not zero, the stamp under which whoever answers saves its state.


@dataclass
class Context:
    """What the two halves share. Only the schedule's span ever changes: a worker takes the server's."""

    dim: int
    width: int
    dtype: DType
    step: float
    uplink: Codec
    downlink: Codec
    streams: Streams
    schedule: Schedule | None
    weight_decay: float | None

    def move(self, x: Floats, direction: Floats, round: int) -> None:
        """The step that ends `round`. Whoever takes it gets the same bits."""
        step = self.step * self.schedule(round) if self.schedule else self.step
        if self.weight_decay:
            x *= 1 - step * self.weight_decay
        subtract_multiple(x, step, direction)


class Method(Component):
    COMPRESSES_DOWNLINK: ClassVar[bool] = False
    NEEDS_UNBIASED: ClassVar[bool] = False
    KEEPS_ROWS: ClassVar[bool] = (
        True  # A row outlasts its round, so a late reply may join the next aggregate.
    )
    FOLLOWS_CURVATURE: ClassVar[bool] = True  # Its automatic step is longer where the objective flattens.
    NEEDS_GRADIENTS: ClassVar[bool] = True
    TABLES: ClassVar[int] = 1

    name: str
    step: Annotated[Annotated[float, Field(gt=0)] | Literal["auto"], AnyCase] = "auto"
    uplink: AnyCompressor
    downlink: AnyCompressor = Identity()
    schedule: Annotated[Schedule, SCHEDULES.validator] | None = None
    weight_decay: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _links_suit_it(self) -> Self:
        if not self.COMPRESSES_DOWNLINK and not isinstance(self.downlink, Identity):
            raise BadKeyError("downlink", f"{self.name} broadcasts densely; remove this, or use byz-ef21-bc")
        if self.NEEDS_UNBIASED and not self.uplink.unbiased:
            problem = f"{self.name} needs an unbiased compressor; use rand-k, or byz-ef21 with top-k"
            raise BadKeyError("uplink", problem)
        return self

    def omega(self, dim: int) -> float:
        return 1 / self.uplink.alpha(self.width(dim)) - 1

    def width(self, dim: int) -> int:
        """The length of a row, and of the vectors on the wire."""
        return dim

    @property
    def has_sparse_rows(self) -> bool:
        """Whether the rows are mostly zeros, so that few of them share any one coordinate."""
        return False

    @property
    def needs_rows(self) -> bool:
        """Whether a default depends on the number of rows that a worker holds."""
        return False

    def resolve(self, dim: int, rows: int) -> Self:
        """Fill in every default but the step."""
        return self.updated(
            uplink=self.uplink.resolve(self.width(dim), "method.uplink"),
            downlink=self.downlink.resolve(self.width(dim), "method.downlink"),
        )

    @abstractmethod
    def step_share(self, dim: int, workers: int) -> float:
        """The automatic step, as a multiple of 1/L."""

    def wants_dense(self, broadcast: Broadcast) -> bool:
        """Whether the reply to `broadcast` overwrites the row, uncompressed."""
        return broadcast.snapshot

    def base(self, row: Floats, broadcast: Broadcast) -> Floats:
        """What a compressed reply to `broadcast` is added to, to give the new row."""
        return row

    @abstractmethod
    def server(self, context: Context, x: Floats, workers: int, secret: Streams) -> "ServerHalf": ...

    @abstractmethod
    def worker(self, context: Context, loss: Loss, worker: int) -> "WorkerHalf": ...


class ServerHalf(Stateful):
    """Owns the model x and the table of rows.

    A method may add tables to STATE, replace `step`, spend rounds in a phase of its own without moving x,
    and end the run through `finished`.
    """

    STATE: ClassVar[tuple[str, ...]] = ("x", "rows")

    def __init__(self, method: Method, context: Context, x: Floats, workers: int) -> None:
        self.method = method
        self.context = context
        self.x = x
        self.rows = np.zeros((workers, context.width), context.dtype)
        self.remark: str | None = None  # What the summary should say about a run that reaches its end.

    def broadcast(self, round: int) -> Broadcast:
        """Called once per round after the first. The message's values must not change afterwards."""
        return Broadcast(round, Message(self.x.copy(), overwrite=True))

    def point(self) -> Floats:
        """Where the workers stand once they have followed the latest broadcast."""
        return self.x

    def receive(self, worker: int, message: Message, broadcast: Broadcast) -> None:
        """Apply a reply to `broadcast` whole, or raise ProtocolError and change nothing."""
        row = self.rows[worker]
        base = self.method.base(row, broadcast)
        message.check(base)
        message.apply(row, base)

    def step(self, aggregate: Floats, round: int) -> None:
        """It may keep or change `aggregate`."""
        self.context.move(self.x, aggregate, round)

    @property
    def finished(self) -> str | None:
        """Why the method has stopped by itself, if it has."""
        return None


class WorkerHalf(Stateful, ABC):
    """Owns the point x at which it computes, and g, the mirror of its row on the server."""

    STATE: ClassVar[tuple[str, ...]] = ("x", "g")

    def __init__(self, method: Method, context: Context, loss: Loss, worker: int) -> None:
        self.method = method
        self.context = context
        self.loss = loss
        self.worker = worker
        self.x = np.zeros(context.dim, context.dtype)
        self.g = np.zeros(context.width, context.dtype)

    def answer(self, broadcast: Broadcast) -> Message:
        """Follow `broadcast` and reply to it. The message is valid until the next call."""
        if broadcast.snapshot:
            self.x[:] = broadcast.message.values
            message = self.start(broadcast.round)
        else:
            self.follow(broadcast)
            message = self.reply(broadcast)
        self.mirror(message, broadcast)
        return message

    def mirror(self, message: Message, broadcast: Broadcast) -> None:
        message.apply(self.g, self.base(broadcast))

    def base(self, broadcast: Broadcast) -> Floats:
        return self.method.base(self.g, broadcast)

    def key(self, round: int) -> int:
        """That of the stream for this round's minibatch, and for the model's own draws, such as dropout."""
        return self.context.streams.key(Purpose.MINIBATCH, self.worker, round)

    def gradient(self, round: int) -> Floats:
        """What the row estimates, at x, in a new array."""
        return self.loss.gradient(self.x, self.key(round) if self.loss.RANDOM else 0)

    def start(self, round: int) -> Message:
        """Set the private state afresh at x, and give the first row."""
        return Message(self.gradient(round), overwrite=True)

    def follow(self, broadcast: Broadcast) -> None:
        """Move x. A worker that fell behind follows several broadcasts before it replies to the last."""
        broadcast.message.apply(self.x)

    @abstractmethod
    def reply(self, broadcast: Broadcast) -> Message:
        """What to send from x. It may read g, and `answer` then brings g up to date."""
