"""The two ends of any method, which run its parts.

In a round the server makes a Broadcast, each worker follows it and replies with a Message, that changes the
worker's row on the server, and the server steps by the aggregate of the rows. A worker starts, in round 0 and
at each resync, from a snapshot instead.
"""

from functools import cached_property
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from byzwire.common.aggregation.rows import Matrix
from byzwire.common.components import State, as_vector
from byzwire.common.compression.low_bit import LowBit, LowBitRows
from byzwire.common.compression.message import Message
from byzwire.common.methods.context import Context
from byzwire.common.methods.parts import Parts
from byzwire.common.models.base import Loss
from byzwire.common.numerics import Floats, Purpose, Streams, generator
from byzwire.common.wire.broadcasts import Broadcast, point_id


class ServerAlgorithm:
    """Its `state` holds the model `x`, any mirrored matrices, and after a step the last `aggregate`."""

    def __init__(self, parts: Parts, context: Context, x: Floats, workers: int, secret: Streams) -> None:
        self.parts, self.context, self.secret = parts, context, secret
        self.round = 0  # The steps taken.
        matrices = {name: np.zeros((workers, context.width), x.dtype) for name in parts.uplink.mirrored}
        self.state = State(x=x, **{parts.uplink.mirrored[name]: rows for name, rows in matrices.items()})
        self.rows: Matrix
        if context.packs_rows and isinstance(link := context.uplink.compressor, LowBit):
            self.rows = LowBitRows(workers, link.blocks(context.width), x.dtype)
        else:
            matrices = matrices or {"g": np.zeros((workers, context.width), x.dtype)}
            self.rows = matrices["g"]
        self.mirrors = [State(**{name: rows[w] for name, rows in matrices.items()}) for w in range(workers)]
        self.statistics = np.zeros((workers, x.size - context.parameters.trained), x.dtype)
        self.codec = context.downlink.for_sender(State())
        self.downlink = State()  # The downlink's own, so that an optimiser may use any name in `state`.
        self.pending: Message | None = None  # The next broadcast, if the step has had to make it already.
        parts.downlink.start(self)

    def states(self) -> dict[str, State]:
        return {"": self.state, "downlink.": self.downlink, "compressor.": self.codec.state}

    @cached_property
    def rng(self) -> np.random.Generator:
        """This round's, which the workers cannot predict."""
        return generator(self.secret.key(Purpose.NOISE, 0, self.round))

    def receive(self, worker: int, message: Message, broadcast: Broadcast) -> None:
        """Apply a reply to `broadcast` whole, or raise ProtocolError and change nothing."""
        uplink, mirror = self.parts.uplink, self.mirrors[worker]
        if isinstance(self.rows, LowBitRows):  # Its decoder has checked it.
            self.rows.put(worker, message)
        else:
            message.check(uplink.base(mirror, broadcast))
            uplink.apply(mirror, message, broadcast)
        if message.statistics is not None:
            self.statistics[worker] = message.statistics

    def step(self, aggregate: Floats) -> None:
        self.state.aggregate = aggregate
        direction, step = self.parts.downlink.direction(self, aggregate), cast(Any, self.parts.optimiser.step)
        if step(self, direction) is not None:
            raise TypeError("an optimiser's `step` returns nothing; assign the new point to server.state.x")
        vars(self).pop("rng", None)
        self.round += 1
        self.parts.downlink.finish(self)


class OwnLoop(Protocol):
    """A user's training loop, which takes a site's local steps in the place of byzwire's optimiser."""

    def add_change(self, x: Floats, error: Floats, memory: float) -> None:
        """Multiply `error` by `memory`, and add the shared point x less the model as it is now."""

    def statistics(self) -> Floats: ...

    def figures(self) -> dict[str, float]:
        """What it reports of this round, such as its loss."""


class WorkerAlgorithm:
    """Its `state` holds `x`, the point at which it computes, and `g`, the mirror of its row on the server."""

    def __init__(self, parts: Parts, context: Context, loss: Loss, id: int) -> None:
        self.parts, self.context, self.loss, self.id = parts, context, loss, id
        self.round = self.phase = 0  # Those of the latest broadcast.
        self._rng: np.random.Generator | None = None
        x = np.zeros(context.parameters.size, context.parameters.dtype)
        self.state = State(x=x, **{name: np.zeros(context.width, x.dtype) for name in parts.uplink.mirrored})
        self.codec = context.uplink.for_sender(State())
        self.own_loop: OwnLoop | None = None
        self.steps_taken = 0  # The local ones of the round in hand. Like `figures`, it is only reported.
        self.figures: dict[str, float] = {}

    def hold(self, first: Floats) -> None:
        """Start at what may be the server's first values. If they are, it needs no snapshot."""
        self.state.x = first
        self.state.point = point_id(self.state.x.data)

    @cached_property
    def own(self) -> State:
        """Its copy of its row, as `g`. Where nothing is mirrored, it keeps none until asked for it."""
        return (
            self.state
            if self.parts.uplink.mirrored
            else State(g=np.zeros(self.context.width, self.codec.dtype))
        )

    def states(self, prefix: str = "") -> dict[str, State]:
        return {prefix: self.state, f"{prefix}compressor.": self.codec.state}

    def follow(self, broadcast: Broadcast) -> None:
        """Move x. A worker that fell behind follows several broadcasts before it replies to the last."""
        self.round, self.phase = broadcast.round, broadcast.phase
        self._rng = None
        if broadcast.point:
            if broadcast.point == self.state.get("point"):
                return
            self.state.point = broadcast.point
        if broadcast.snapshot:
            self.state.x = broadcast.message.values
        else:
            self.parts.estimator.before_move(self)
            self.parts.downlink.follow(self, broadcast.message)

    def draft(self, broadcast: Broadcast) -> Message:
        """Follow `broadcast`, and give a reply that is not mirrored yet. It is valid until the next one."""
        self.follow(broadcast)
        if not self.parts.wants_dense(broadcast):
            return self.parts.uplink.send(self)
        row = self.first_row()
        self.parts.uplink.start(self, row)
        return Message(row, overwrite=True)

    def first_row(self) -> Floats:
        return self.parts.estimator.start(self)

    def answer(self, broadcast: Broadcast) -> Message:
        return self.mirror(self.draft(broadcast), broadcast)

    def mirror(self, message: Message, broadcast: Broadcast) -> Message:
        if self.parts.uplink.mirrored or "own" in vars(self):
            self.parts.uplink.apply(self.own, message, broadcast)
        return message

    # What the parts compute with.

    @property
    def key(self) -> int:
        """That of the stream for this round's minibatch, and for the model's own draws, such as dropout."""
        return self.context.streams.key(Purpose.MINIBATCH, self.id, self.round)

    @property
    def rng(self) -> np.random.Generator:
        self._rng = self._rng or generator(self.context.streams.key(Purpose.METHOD, self.id, self.round))
        return self._rng

    def gradient(self, batch: int | None = None, at: Floats | None = None) -> Floats:
        """At x or else `at`, on this round's `batch` rows or else on all, in a new array."""
        x, key = self.state.x, self.key if batch or self.loss.is_random else 0
        return self.loss.minibatch(x if at is None else as_vector(at, x.size, x.dtype), batch, key)

    def gradient_on(self, rows: ArrayLike) -> Floats:
        """At x, on those of its own rows, which count from 0 to `loss.rows` - 1."""
        places = np.arange(self.loss.rows)[np.atleast_1d(rows)]
        self.loss.evaluations += places.size
        return self.loss.gradient_on(self.state.x, places, self.key)

    def estimate(self) -> Floats:
        return self.parts.estimator.estimate(self)

    def contract(self, vector: Floats) -> Message:
        """C(v): the legal message nearest to `vector`."""
        return self.codec.contract(vector, self.id, self.round)

    def compress(self, vector: Floats) -> Message:
        """Q(v), whose expectation is `vector`, if the compressor is unbiased, and otherwise C(v)."""
        return self.codec.compress(vector, self.id, self.round)
