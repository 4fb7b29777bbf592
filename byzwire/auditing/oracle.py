"""The one way by which an attack reaches a model. It counts every query, and judges every point."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from byzwire.auditing.evasion import Evasion, Region
from byzwire.common.errors import InputError
from byzwire.common.numerics import Array, Floats, Indices

Predict = Callable[[Floats], ArrayLike]

_VALUES_PER_CALL = 1 << 20
_MOST_AT_ONCE = 128


class Oracle:
    def __init__(self, predict: Predict, inputs: Floats) -> None:
        """It tells from the answers to `inputs` whether `predict` gives scores, probabilities or classes."""
        self._predict, self._shape = predict, inputs.shape[1:]
        size = max(1, _VALUES_PER_CALL // inputs[0].size)
        answers = np.concatenate([self._ask(inputs[at : at + size]) for at in range(0, len(inputs), size)])
        self.gives_scores = answers.ndim == 2
        self.classes = answers.shape[1] if self.gives_scores else int(answers.max()) + 1
        is_positive = self.gives_scores and answers.min() >= 0
        self._take_logs = is_positive and np.allclose(answers.sum(axis=1), 1, atol=1e-3)
        self.predicted: Indices = answers.argmax(axis=1) if self.gives_scores else answers

    def _ask(self, points: Floats) -> Array:
        answers = np.asarray(self._predict(points.reshape(-1, *self._shape).copy()))
        scores = answers.ndim == 2 and answers.shape[1] > 1 and answers.dtype.kind == "f"
        classes = answers.ndim == 1 and answers.dtype.kind in "iub"
        if answers.shape[:1] != (len(points),) or not (scores or classes):
            raise InputError(
                f"predict gave {answers.dtype} {answers.shape} for {len(points)} inputs; for each, "
                "give a score or a probability for every class, or else its class as an integer"
            )
        if scores and (np.isnan(answers).any() or answers.max() == np.inf):
            raise InputError("predict gave NaN or Inf")
        return answers.astype(float if scores else np.int64)

    def margins(self, points: Floats, labels: Indices, targeted: bool) -> Floats:
        """max(Z_y - the best other, -1) for the true class y, or the reverse for a target y."""
        answers, rows = self._ask(points), np.arange(len(points))
        if not self.gives_scores:
            return np.where((answers == labels) == targeted, -1.0, 1.0)
        scores = np.log(np.maximum(answers, 1e-300)) if self._take_logs else np.maximum(answers, -1e300)
        own = scores[rows, labels]
        scores[rows, labels] = -np.inf
        return np.asarray(np.maximum((own - scores.max(axis=1)) * (-1 if targeted else 1), -1))


@dataclass(frozen=True)
class Case:
    """One example to attack. `label` is its class, or for a targeted attack the target."""

    index: int
    x: Floats
    label: int
    radius: Floats
    low: Floats
    high: Floats
    fooling: Floats | None

    def to_z(self, points: Floats) -> Floats:
        with np.errstate(over="ignore"):
            z = np.divide(points - self.x, self.radius, np.zeros(self.x.size), where=self.radius > 0)
            return z.astype(np.float32)


@dataclass
class Outcome:
    index: int
    queries: int = 0
    adversarial: Floats | None = None
    nearest: float = math.inf  # The least Euclidean distance of a point in range that fooled the model.


class _Attempt:
    def __init__(self, attack: Evasion, case: Case, seed: int) -> None:
        self.case, self.outcome = case, Outcome(case.index)
        fooling = None if case.fooling is None else case.to_z(case.fooling)
        rng = np.random.default_rng([seed, case.index])
        self.region = Region(case.to_z(case.low), case.to_z(case.high), rng, fooling)
        self.search = attack.attack(self.region)
        self.z = next(self.search)

    def legal_point(self, fooled: Array) -> Floats | None:
        """The first of the points that fooled the model to lie within the radius and the range."""
        case = self.case
        for z in self.z[fooled]:
            if (self.region.in_range(z) == z).all():
                self.outcome.nearest = min(self.outcome.nearest, float(np.linalg.norm(case.radius * z)))
                if np.abs(z).max() <= 1:
                    point = (case.x + case.radius * z).clip(case.low, case.high)
                    while (outside := np.abs(point - case.x) > case.radius).any():  # By rounding.
                        point[outside] = np.nextafter(point, case.x)[outside]
                    return np.asarray(point)
        return None


def attack_all(
    oracle: Oracle, attack: Evasion, cases: Iterable[Case], budget: int, targeted: bool, seed: int
) -> Iterator[Outcome]:
    """Attack several examples at once, so that even a search that asks one point at a time fills a batch."""
    waiting, active = (_Attempt(attack, case, seed) for case in cases), list[_Attempt]()
    while True:
        while len(active) < _MOST_AT_ONCE and sum(one.z.size for one in active) < _VALUES_PER_CALL:
            if not (more := list(islice(waiting, 1))):
                break
            active += more
        # One query is kept back, to check the result.
        spent = [one for one in active if one.outcome.queries + len(one.z) >= budget]
        yield from (one.outcome for one in spent)
        if not active:
            return
        active = [one for one in active if one not in spent]
        if not active:
            continue
        sizes = [len(one.z) for one in active]
        points = np.concatenate([one.case.x + one.case.radius * one.z for one in active])
        margins = oracle.margins(points, np.repeat([one.case.label for one in active], sizes), targeted)
        if attack.LABELS_ONLY:
            margins = np.where(margins < 0, -1.0, 1.0)
        end = 0
        for one, size in zip(list(active), sizes, strict=True):
            values, end = margins[end : end + size], end + size
            one.outcome.queries += size
            if values.min() < 0 and (point := one.legal_point(values < 0)) is not None:
                one.outcome.queries += 1
                if oracle.margins(point[None], np.array([one.case.label]), targeted)[0] < 0:
                    one.outcome.adversarial = point
                    active.remove(one)
                    yield one.outcome
                    continue
            one.z = one.search.send(values)
