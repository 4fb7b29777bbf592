"""What the course of the loss says about a run that has reached its end."""

import math
from collections.abc import Iterable, Sequence

_HARM_SHARE, _LEAST_HARM = 0.01, 0.005  # A rise by more than both is harm, and not noise.
_UNMEASURED = "the server has no rows to measure the loss on, so it cannot tell harm; give it data.test"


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

    def doubt(self, left_out: Sequence[int]) -> str | None:
        """What to say of a run that did no harm, but may have done little good."""
        if self.first is None:
            return _UNMEASURED
        if _is_clearly_above(self._latest, self._least) and self._latest > (self.first + self._least) / 2:
            return f"the loss rose again, from {self._least:.4g} to {self._latest:.4g}; {_causes(left_out)}"
        return None


def _causes(left_out: Sequence[int]) -> str:
    causes = [
        "method.step may be too long",
        "attackers may be too strong for the defence",
        "or a class that few workers hold may look like an attack, which a lower defense.tolerate mends",
    ]
    if left_out:
        causes.insert(
            0, f"the data of workers {', '.join(map(str, left_out[:8]))} was left out of some rounds"
        )
    return "; ".join(causes)
