"""The four parts of a method. Each base class is the plainest choice, and a part overrides what it changes.

A part holds settings only. What changes belongs in `worker.state` or `server.state`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from byzwire.common.components import State
from byzwire.common.compression.message import Message
from byzwire.common.methods.context import Context
from byzwire.common.numerics import Floats, subtract_multiple
from byzwire.common.wire.broadcasts import Broadcast

if TYPE_CHECKING:
    from byzwire.common.methods.algorithms import ServerAlgorithm, WorkerAlgorithm


class Part:
    def __setattr__(self, name: str, value: Any) -> None:
        if getattr(self, "_composed", False):
            raise AttributeError(f"keep `{name}` in worker.state or server.state, which are checkpointed")
        super().__setattr__(name, value)


class Estimator(Part):
    """What a worker estimates. Here it is its full gradient."""

    needs_gradients: ClassVar[bool] = True

    def start(self, worker: "WorkerAlgorithm") -> Floats:
        """Set its state afresh at x, and give the first row, which travels dense."""
        return self.estimate(worker)

    def estimate(self, worker: "WorkerAlgorithm") -> Floats:
        return worker.gradient()

    def restarts(self, phase: int) -> bool:
        """Whether a round of this phase calls for `start` again."""
        return False

    def before_move(self, worker: "WorkerAlgorithm") -> None:
        """x is about to follow a broadcast, which the worker may be too late to answer."""


class Feedback(Part):
    """What a worker sends, and how that changes its row. Here it is EF21: the row g chases the estimate."""

    needs_unbiased: ClassVar[bool] = False
    keeps_rows: ClassVar[bool] = True  # A row outlasts its round, so a late reply may join the next one.
    # The vectors that both ends keep for each worker: their names there, and their matrices' on the server.
    # With none, a row is just the latest message, and no reply is ever dense.
    mirrored: ClassVar[Mapping[str, str]] = {"g": "rows"}

    def start(self, worker: "WorkerAlgorithm", row: Floats) -> None:
        """Set its state afresh, since `row` is about to travel dense."""

    def send(self, worker: "WorkerAlgorithm") -> Message:
        return worker.contract(worker.estimate() - worker.state.g)

    def base(self, mirror: State, broadcast: Broadcast) -> Any:
        """What a compressed reply to `broadcast` is added to, to give the new row."""
        return mirror.g

    def apply(self, mirror: State, message: Message, broadcast: Broadcast) -> None:
        """Both ends run this on their own copies of the mirrored vectors, and so agree bit for bit."""
        message.apply(mirror.g, self.base(mirror, broadcast))


class Optimiser(Part):
    """The server's step. Here it is gradient descent, with the method's schedule and weight decay."""

    def step(self, server: "ServerAlgorithm", direction: Floats) -> None:
        """Move `server.state.x`, and leave `direction` as it is."""
        self.move(server.context, server.state.x, direction, server.round)

    def move(self, context: Context, x: Floats, direction: Floats, round: int) -> None:
        """The step that ends `round`, in a form with no state, which the workers can repeat."""
        step = context.step_at(round)
        if context.weight_decay:
            x *= 1 - step * context.weight_decay
        subtract_multiple(x, step, direction)

    def finished(self, server: "ServerAlgorithm") -> str | None:
        """Why the method has stopped by itself, if it has."""
        return None


class Downlink(Part):
    """What the server broadcasts, and how the workers follow it. Here it is x, dense."""

    compresses: ClassVar[bool] = False
    repeats_step: ClassVar[bool] = False  # The workers follow by `Optimiser.move`.

    def start(self, server: "ServerAlgorithm") -> None:
        """Set its state at the start of a run."""

    def direction(self, server: "ServerAlgorithm", aggregate: Floats) -> Floats:
        """What the optimiser steps along."""
        return aggregate

    def finish(self, server: "ServerAlgorithm") -> None:
        """The optimiser has stepped, and the model is about to be scored or saved."""

    def broadcast(self, server: "ServerAlgorithm") -> Broadcast:
        """Called once per round after the first. The message's values must not change afterwards."""
        return Broadcast(server.round, Message(server.state.x.copy(), overwrite=True))

    def point(self, server: "ServerAlgorithm") -> Any:
        """Where the workers stand once they have followed the latest broadcast."""
        return server.state.x

    def follow(self, worker: "WorkerAlgorithm", message: Message) -> None:
        if self.repeats_step:
            direction = message.dense(worker.context.width)
            worker.parts.optimiser.move(worker.context, worker.state.x, direction, worker.round - 1)
        else:
            message.apply(worker.state.x)


@dataclass(frozen=True)
class Parts:
    """A method, as what the worker estimates, the uplink's feedback, the server's step and the downlink."""

    estimator: Estimator = field(default_factory=Estimator)
    uplink: Feedback = field(default_factory=Feedback)
    optimiser: Optimiser = field(default_factory=Optimiser)
    downlink: Downlink = field(default_factory=Downlink)

    def __post_init__(self) -> None:
        kinds = Estimator, Feedback, Optimiser, Downlink
        for (name, part), kind in zip(vars(self).items(), kinds, strict=True):
            if not isinstance(part, kind):
                raise TypeError(f"the {name} must be an instance of byzwire.{kind.__name__}, not {part!r}")
            hooks = vars(type(part)).keys() & {name for name in vars(kind) if not name.startswith("_")}
            if type(part).__bases__ == (kind,) and not hooks:
                raise TypeError(
                    f"{type(part).__name__} overrides nothing of {kind.__name__}; is a name misspelt?"
                )
            object.__setattr__(part, "_composed", True)
        if self.downlink.repeats_step and type(self.optimiser).step is not Optimiser.step:
            raise TypeError("with this downlink the workers repeat the step, so yours cannot be used")

    def wants_dense(self, broadcast: Broadcast) -> bool:
        """Whether the reply to `broadcast` overwrites the row, uncompressed."""
        return (broadcast.snapshot and bool(self.uplink.mirrored)) or self.estimator.restarts(broadcast.phase)
