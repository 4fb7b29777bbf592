"""`byzwire.audit`: how easily a classifier is fooled by someone who can only query it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from byzwire.auditing.evasion import EVASIONS, Evasion
from byzwire.auditing.oracle import Case, Oracle, Outcome, Predict, attack_all
from byzwire.common.config.reading import parse_component
from byzwire.common.errors import InputError
from byzwire.common.memory import require_memory
from byzwire.common.numerics import Floats, Indices

AttackName = str | Mapping[str, Any]

_ROWS_IN_MEMORY = 1200  # A few copies of the largest default batch.


@dataclass(frozen=True)
class Audit:
    """`outcomes` has, for each attack, one Outcome per correctly classified input, in their order."""

    inputs: Floats
    labels: Indices
    budget: int
    outcomes: dict[str, list[Outcome]]

    @property
    def summary(self) -> dict[str, dict[str, Any]]:
        """The plain figures are over the successes. Those `with_failures` count a failure as the budget."""
        return {name: self._figures(outcomes) for name, outcomes in self.outcomes.items()}

    def _figures(self, outcomes: list[Outcome]) -> dict[str, Any]:
        won = [outcome.queries for outcome in outcomes if outcome.adversarial is not None]
        figures: dict[str, Any] = {"examples": len(outcomes), "success_rate": len(won) / len(outcomes)}
        with_failures = won + [self.budget] * (len(outcomes) - len(won))
        for suffix, queries in [("", won), ("_with_failures", with_failures)]:
            figures[f"median_queries{suffix}"] = float(np.median(queries)) if queries else None
            figures[f"mean_queries{suffix}"] = float(np.mean(queries)) if queries else None
        return figures


def audit(
    predict: Predict,
    inputs: ArrayLike,
    labels: ArrayLike,
    *,
    radius: ArrayLike,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    budget: int = 10_000,
    attacks: AttackName | Sequence[AttackName] | None = None,
    targeted: bool = False,
    targets: ArrayLike | None = None,
    seed: int = 0,
    progress: Callable[[int, str, int], None] = lambda *_: None,
) -> Audit:
    """Attack each input that `predict` classifies correctly, changing no feature by more than `radius`.

    Args:
        predict: Takes a batch of inputs, and gives a score or a probability for each class, or the class.
        inputs: The examples, along the first axis.
        labels: Their classes, counted from 0.
        radius: A number, or one for each feature.
        bounds: The least and the greatest value of the features, likewise.
        budget: The queries for each attack on each example.
        attacks: Names or dicts; by default all that `predict` allows.
        targeted: Aim each example at another class, at random.
        targets: Aim at this class, or at one for each example.
        seed: Drives every draw.
        progress: Is called with the attempts done, the attack's name, and the attempts in all.
    """
    inputs, labels = np.array(inputs, float), np.asarray(labels)
    one_class_each = labels.shape == inputs.shape[:1] and labels.dtype.kind in "iub"
    if inputs.ndim < 2 or not inputs.size or not one_class_each:
        raise InputError("give a batch of inputs, and for each its class as an integer")
    rows, labels = inputs.reshape(len(inputs), -1), labels.astype(np.int64)
    radii, low, high = (_per_feature(value, inputs) for value in (radius, *(bounds or (-np.inf, np.inf))))
    if not (np.isfinite(radii).all() and radii.min() >= 0 and radii.any() and budget > 0 and seed >= 0):
        raise InputError("the radius and the budget must be above 0, and the seed at least 0")
    if not (np.isfinite(rows).all() and (low <= rows).all() and (rows <= high).all()):
        raise InputError("every input must be finite, and within the bounds")
    require_memory(_ROWS_IN_MEMORY * 8 * rows.shape[1], f"an audit of {rows.shape[1]:,} features")
    oracle = Oracle(predict, inputs)
    chosen = _attacks(attacks, oracle)
    aims = labels if targets is None and not targeted else _targets(targets, labels, oracle, seed)
    right = np.flatnonzero((oracle.predicted == labels) & ((aims != labels) | (aims is labels)))
    if not right.size:
        raise InputError("no input is classified correctly and has another class to go to")

    def cases() -> Iterator[Case]:
        for index in right.tolist():
            said = oracle.predicted
            fooling = rows[said != labels[index] if aims is labels else said == aims[index]]
            fooling = fooling[(fooling[:, radii == 0] == rows[index, radii == 0]).all(axis=1)]
            nearest = fooling[np.square(fooling - rows[index]).sum(axis=1).argmin()] if len(fooling) else None
            yield Case(index, rows[index], int(aims[index]), radii, low, high, nearest)

    outcomes: dict[str, list[Outcome]] = {}
    for place, (name, attack) in enumerate(chosen.items()):
        found = outcomes[name] = []
        for outcome in attack_all(oracle, attack, cases(), budget, aims is not labels, seed):
            if outcome.adversarial is not None:
                outcome.adversarial = outcome.adversarial.reshape(inputs.shape[1:])
            found.append(outcome)
            progress(place * right.size + len(found), name, len(chosen) * right.size)
        found.sort(key=lambda outcome: outcome.index)
    return Audit(inputs, labels, budget, outcomes)


def _per_feature(value: ArrayLike, inputs: Floats) -> Floats:
    try:
        return np.broadcast_to(np.asarray(value, float), inputs.shape[1:]).ravel()
    except ValueError:
        raise InputError(f"a radius or a bound is a number, or of shape {inputs.shape[1:]}") from None


def _attacks(names: AttackName | Sequence[AttackName] | None, oracle: Oracle) -> dict[str, Evasion]:
    if names is None:
        names = [name for name, kind in EVASIONS.members.items() if oracle.gives_scores or kind.LABELS_ONLY]
    chosen: dict[str, Evasion] = {}
    for name in [names] if isinstance(names, str | Mapping) else names:
        attack = parse_component(name, EVASIONS, "attack")
        if not (oracle.gives_scores or attack.LABELS_ONLY):
            raise InputError(f"{attack.name} needs scores, and predict gives only classes; use evolutionary")
        chosen[f"{attack.name} {len(chosen) + 1}" if attack.name in chosen else attack.name] = attack
    return chosen


def _targets(targets: ArrayLike | None, labels: Indices, oracle: Oracle, seed: int) -> Indices:
    classes = max(2, oracle.classes, int(labels.max()) + 1)
    if targets is None:
        return (labels + np.random.default_rng(seed).integers(1, classes, labels.size)) % classes
    aims = np.asarray(targets)
    well_formed = aims.shape in ((), labels.shape) and aims.dtype.kind in "iu"
    if not (well_formed and 0 <= aims.min() <= aims.max() < classes):
        raise InputError(f"targets: give one class from 0 to {classes - 1}, or one for each input")
    return np.broadcast_to(aims, labels.shape).astype(np.int64)
