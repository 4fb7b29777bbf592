"""What a method is.

A round goes: the server half makes a Broadcast; each worker half follows it and replies with a Message;
the message changes that worker's row of the server's table; the server half steps by the aggregate of the
rows. A worker starts, in round 0 and at each resync, from a snapshot instead.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from byzwire.common.arrays import DType, Floats, Stateful
from byzwire.common.component import AnyCase, BadKeyError, Component
from byzwire.common.compressors import COMPRESSORS
from byzwire.common.compressors.base import Compressor
from byzwire.common.compressors.identity import Identity
from byzwire.common.models.base import Loss
from byzwire.common.streams import Streams
from byzwire.common.wire.codec import Codec
from byzwire.common.wire.message import Message

AnyCompressor = Annotated[Compressor, BeforeValidator(COMPRESSORS.parse)]


@dataclass(slots=True)
class Broadcast:
    round: int
    message: Message
    phase: int = 0  # The method's own word on what to do this round, such as the side of its coin.
    snapshot: bool = False  # The message is the point to start from.
    checkpoint: int = 0  # If not zero, the stamp under which whoever answers saves its state.


@dataclass(frozen=True)
class Context:
    """What the two halves share."""

    dim: int
    width: int
    dtype: DType
    step: float
    uplink: Codec
    downlink: Codec
    streams: Streams


class Method(Component):
    COMPRESSES_DOWNLINK: ClassVar[bool] = False

    name: str
    step: Annotated[Annotated[float, Field(gt=0)] | Literal["auto"], AnyCase] = "auto"
    uplink: AnyCompressor
    downlink: AnyCompressor = Identity()

    @model_validator(mode="after")
    def _downlink_is_used(self) -> Self:
        if not self.COMPRESSES_DOWNLINK and not isinstance(self.downlink, Identity):
            raise BadKeyError("downlink", f"{self.name} broadcasts densely; remove this, or use byz-ef21-bc")
        return self

    def width(self, dim: int) -> int:
        """The length of a row, and of the vectors on the wire."""
        return dim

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


class ServerHalf(Stateful, ABC):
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

    @abstractmethod
    def broadcast(self, round: int) -> Broadcast:
        """Called once per round after the first. The message's values must not change afterwards."""

    def point(self) -> Floats:
        """Where the workers stand once they have followed the latest broadcast."""
        return self.x

    def receive(self, worker: int, message: Message, broadcast: Broadcast) -> None:
        """Apply a reply to `broadcast` whole, or raise ProtocolError and change nothing."""
        row = self.rows[worker]
        base = self.method.base(row, broadcast)
        message.check(base)
        message.apply(row, base)

    def step(self, aggregate: Floats) -> None:
        self.x -= self.context.step * aggregate

    @property
    def finished(self) -> bool:
        return False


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
            message = self.start()
        else:
            self.follow(broadcast)
            message = self.reply(broadcast)
        self.mirror(message, broadcast)
        return message

    def mirror(self, message: Message, broadcast: Broadcast) -> None:
        message.apply(self.g, self.method.base(self.g, broadcast))

    def start(self) -> Message:
        """Set the private state afresh at x, and give the first row."""
        return Message(self.loss.gradient(self.x), overwrite=True)

    @abstractmethod
    def follow(self, broadcast: Broadcast) -> None:
        """Move x. A worker that fell behind follows several broadcasts before it replies to the last."""

    @abstractmethod
    def reply(self, broadcast: Broadcast) -> Message:
        """What to send from x. It may read g, and `answer` then brings g up to date."""
