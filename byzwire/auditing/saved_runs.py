"""`byzwire audit`: the examples and the range from a run's own data, and the results as files."""

import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from byzwire.auditing import pictures
from byzwire.auditing.auditor import Audit, audit
from byzwire.common.data import labels
from byzwire.common.data.features import is_sparse, to_dense
from byzwire.common.data.loading import hold_out
from byzwire.common.data.section import DataSection
from byzwire.common.errors import InputError
from byzwire.common.numerics import Floats, Indices, Streams
from byzwire.common.storage import versions
from byzwire.common.storage.files import replacing
from byzwire.prediction import Predictor

log = logging.getLogger(__name__)


class Request(NamedTuple):
    radius: float  # As a share of each feature's range.
    budget: int
    examples: int
    attacks: Sequence[str]
    targeted: bool
    target: str | None
    data: str | None
    seed: int


class Examples(NamedTuple):
    inputs: Floats
    labels: Indices
    rows: Indices  # Their places in the file.
    low: Floats
    high: Floats


def examples_of(predictor: Predictor, data: str | None, seed: int, span: slice) -> Examples:
    """That part of the test rows, shuffled, and the range of the file that they are in."""
    section, layout = predictor.settings.data or DataSection(), predictor.layout
    if not predictor.classes:
        raise InputError("only a classifier can be audited")
    if not (path := data or section.test or section.train):
        raise InputError("--data: this run's data was private, so give a file of examples with labels")
    source = predictor.read(path)
    truth, features = labels.encode(source, predictor.classes), layout.features(source, None, narrow=True)
    rows = np.arange(truth.size)
    if not data and section.holdout:
        rows = hold_out(truth.size, section.holdout, Streams.from_seed(predictor.settings.seed))[1]
    elif not data and not section.test:
        log.warning("the run has no test rows, so it is audited on training rows; see --data")
    rows = np.random.default_rng(seed).permutation(rows)[span]
    low, high = (end.astype(float) for end in (features.min(axis=0), features.max(axis=0)))
    if is_sparse(features):  # Zero is in the range, even of a feature that every row has.
        low, high = low.toarray().ravel().clip(max=0), high.toarray().ravel().clip(min=0)
    if len(layout.shape) > 1:
        low[:], high[:] = low.min(), high.max()
    inputs = to_dense(features[rows]).reshape(-1, *layout.shape).astype(float)
    return Examples(inputs, truth[rows], rows, low.reshape(layout.shape), high.reshape(layout.shape))


def audit_run(
    predictor: Predictor, request: Request, out: Path | None, progress: Callable[[int, str, int], None]
) -> str:
    """Returns the text to show."""
    radius, budget, count, attacks, targeted, target, data, seed = request
    examples = examples_of(predictor, data, seed, slice(count))
    aim = None if target is None else int(labels.places_in(predictor.classes, np.array([target]))[0])
    if aim is not None and aim < 0:
        raise InputError(f"--target {target}: that is not one of the data's labels")
    result = audit(
        *(predictor.scores, examples.inputs, examples.labels),
        radius=radius * (examples.high - examples.low),
        bounds=(examples.low, examples.high),
        budget=budget,
        attacks=attacks or None,
        targeted=targeted,
        targets=aim,
        seed=seed,
        progress=progress,
    )
    goal = "targeted" if targeted or target is not None else "untargeted"
    out = out or predictor.folder / f"audit-{goal}-{radius:g}"
    facts = {"radius": radius, "budget": budget, "goal": goal, "target": target, "seed": seed}
    _write(out, {"format": versions.AUDIT, **facts}, result, examples, predictor)
    lines = ["attack            fooled  median queries  mean queries  median with failures"]
    for name, row in result.summary.items():
        keys = "median_queries", "mean_queries", "median_queries_with_failures"
        median, mean, overall = ("-" if row[key] is None else f"{row[key]:,.0f}" for key in keys)
        lines.append(f"{name:<16}{row['success_rate']:>8.1%}{median:>16}{mean:>14}{overall:>22}")
    about = f"{row['examples']} correctly classified examples, {goal}, within {radius:g} of the range"
    return "\n".join([f"{about} and {budget:,} queries", *lines, f"The figures and examples are in {out}"])


def _write(
    out: Path, facts: dict[str, object], result: Audit, examples: Examples, predictor: Predictor
) -> None:
    arrays = {"x": examples.inputs, "rows": examples.rows, "y": np.array(predictor.classes)[examples.labels]}
    details = {}
    for name, outcomes in result.outcomes.items():
        arrays[name] = np.full_like(examples.inputs, np.nan)
        for outcome in outcomes:
            arrays[name][outcome.index] = np.nan if outcome.adversarial is None else outcome.adversarial
        details[name] = result.summary[name] | {
            "queries": [None if outcome.adversarial is None else outcome.queries for outcome in outcomes]
        }
    with replacing(out / "adversarial.npz") as draft:
        np.savez_compressed(draft, allow_pickle=False, **arrays)
    with replacing(out / "audit.json") as draft:
        draft.write_text(json.dumps(facts | {"attacks": details}, indent=1) + "\n", "utf-8")
    figures = {"success.png": pictures.success_by_queries(result)}
    if pictures.as_image(examples.low) is not None:
        names, low, high = [*map(labels.text_of, predictor.classes)], examples.low.min(), examples.high.max()
        figures["examples.png"] = pictures.examples(result, predictor.scores, names, low, high)
    for name, figure in figures.items():
        with replacing(out / name) as draft:
            figure.savefig(draft, dpi=120)
