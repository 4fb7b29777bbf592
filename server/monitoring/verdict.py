"""What the course of a run says about it, once it has reached its end."""

import logging
import math
from collections.abc import Iterable, Sequence

import numpy as np

from byzwire.common.compression.base import Sparsifier
from byzwire.common.methods.algorithms import ServerAlgorithm
from byzwire.common.methods.base import Method
from byzwire.server.rounds import CUT_SHORT, Rounds

_HARM_SHARE, _LEAST_HARM = 0.01, 0.005  # A rise by more than both is harm, and not noise.
_ROUNDS_TO_STALL = 10
_UNMEASURED = "the server has no rows to measure the loss on, so it cannot tell harm; give it data.test"
_UNEVALUATED = (
    "the server cannot tell harm without a figure named `loss`, from the `evaluate` of byzwire.serve"
)

log = logging.getLogger(__name__)


def _is_clearly_above(loss: float, level: float) -> bool:
    return loss - level > max(_HARM_SHARE * abs(level), _LEAST_HARM)


class Losses:
    """The first, the least and the latest. One that is None was not finite, or could not be measured."""

    def __init__(self, earlier: Iterable[float | None]) -> None:
        self.first: float | None = None
        self._least = self._latest = math.inf
        for loss in earlier:
            self.add(loss)

    def add(self, loss: float | None) -> None:
        self._latest = math.inf if loss is None else loss
        self._least = min(self._least, self._latest)
        if self.first is None:
            self.first = loss

    def harm(self, left_out: Sequence[int]) -> str | None:
        """The harm that the run did, if any, and its likely causes."""
        if self.first is None or not _is_clearly_above(self._latest, self.first):
            return None
        return f"the loss rose from {self.first:.4g} to {self._latest:.4g}; {_causes(left_out)}"

    def doubt(self, left_out: Sequence[int], *, external: bool = False) -> str | None:
        """What to say of a run that did no harm, but may have done little good."""
        if self.first is None:
            return _UNEVALUATED if external else _UNMEASURED
        if _is_clearly_above(self._latest, self._least) and self._latest > (self.first + self._least) / 2:
            return f"the loss rose again, from {self._least:.4g} to {self._latest:.4g}; {_causes(left_out)}"
        return None


def _causes(left_out: Sequence[int]) -> str:
    causes = [
        "method.step may be too long, or the compression too coarse for features of very different sizes",
        "with local steps, their learning rate may be too high",
        "attackers may be too strong for the defence",
        "or a class that few workers hold may look like an attack, which a lower defense.tolerate mends",
    ]
    if left_out:
        ids = ", ".join(map(str, left_out[:8]))
        causes.insert(0, f"the data of workers {ids} was left out of some rounds")
    return "; ".join(causes)


class StallWatch:
    """Where the rows are just the round's messages, a robust rule can outvote every coordinate of them."""

    def __init__(self, method: Method) -> None:
        self.remark: str | None = None
        self._sent = method.uplink.k if isinstance(method.uplink, Sparsifier) else 1
        self._idle_rounds = 0

    def watch(self, server: ServerAlgorithm) -> None:
        if self.remark or server.parts.uplink.keeps_rows or not isinstance(server.rows, np.ndarray):
            return
        idle = 10 * np.count_nonzero(server.state.aggregate) < self._sent and server.rows.any()
        self._idle_rounds = self._idle_rounds + 1 if idle else 0
        if self._idle_rounds == _ROUNDS_TO_STALL:
            self.remark = (
                f"training stalled by round {server.round - 1}: the rule turns these sparse messages into "
                "almost only zeros; use byz-ef21-sgdm, whose rows are dense, or a compressor such as qsgd"
            )
            log.warning("%s", self.remark)


def why_no_quorum(rounds: Rounds) -> str:
    missing = [rounds.members[worker] for worker in rounds.missing()]
    if stuck := next((member for member in missing if member.session.stuck), None):
        mend = f"For worker {stuck.worker}, {CUT_SHORT}"
    elif any(member.illegal for member in missing):
        mend = "The log says why messages were rejected. Mend that"
    elif any(member.asked and member.connection for member in missing):
        mend = "Raise round_timeout if they are only slow"
    else:
        mend = "Start them"
    problem = f"round {rounds.round} has too few workers to go on safely"
    ids = ", ".join(map(str, rounds.missing()))
    return f"{problem}; missing: {ids}. {mend}, then continue with --resume"
