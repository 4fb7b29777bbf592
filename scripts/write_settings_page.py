"""Print docs/settings.md, from the settings' own declarations. `make settings` writes it there."""

import json
from typing import Literal, get_args, get_origin

from byzwire.auditing.descent import Descent
from byzwire.auditing.evasion import EVASIONS
from byzwire.common.aggregation import AGGREGATORS
from byzwire.common.components import Component
from byzwire.common.compression import COMPRESSORS
from byzwire.common.config.schema import Defense, EarlyStopping
from byzwire.common.data.section import DataSection
from byzwire.common.data.splits import SPLITS
from byzwire.common.methods import METHODS
from byzwire.common.methods.local_steps import OPTIMIZERS
from byzwire.common.methods.schedules import SCHEDULES
from byzwire.common.models import MODELS
from byzwire.runtime.settings import Attackers, ExperimentSettings
from byzwire.sweeps.grid import Options
from byzwire.worker.attacks import ATTACKS

INTRODUCTION = """# Settings

Every key of an [experiment file](experiments.md). A *derived* default is given after the
meaning, and a run's `experiment.toml` has the value that it took.
`make settings` writes this page from the source."""

SECTIONS = {
    "Top level": (ExperimentSettings, "experiments.md"),
    "`[data]`": (DataSection, "data.md"),
    "Splits": (SPLITS, "data.md#splits"),
    "`[model]`": (MODELS, "experiments.md#the-built-in-models"),
    "`[method]`": (METHODS, "methods.md"),
    "Compressors": (COMPRESSORS, "methods.md#compressors"),
    "Local optimisers": (OPTIMIZERS, "methods.md#local-steps"),
    "Schedules": (SCHEDULES, "methods.md#schedules"),
    "`[defense]`": (Defense, "defences.md"),
    "Stages and rules": (AGGREGATORS, "defences.md#defences"),
    "`[early_stopping]`": (EarlyStopping, "watching.md#the-best-model-and-stopping-early"),
    "`[[attackers]]`": (Attackers, "defences.md#attacks"),
    "Attacks": (ATTACKS, "defences.md#attacks"),
    "`[sweep]`": (Options, "sweeps.md#the-best-step"),
    "An audit's attacks": (EVASIONS, "audit.md"),
    "Options of `byzwire.minimize`": (Descent, "audit.md"),
}
NOT_KEYS = {"data", "model", "method", "defense", "early_stopping", "attackers"}  # Of the top level.
SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def number(value):
    return "2^63" if value == 2**63 else f"{value:,.10g}"


def words_in(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for part in get_args(annotation) for word in words_in(part)]


def default_of(field):
    if field.is_required():
        return "required"
    if field.default is None:
        return "none" if type(None) in get_args(field.annotation) else "*derived*"
    return f"`{json.dumps(field.default.title if isinstance(field.default, Component) else field.default)}`"


def rows_of(kind):
    """Each key's cells. A key that a subclass declares again keeps its description and its words."""
    for key, field in kind.model_fields.items():
        if key == getattr(kind, "TAG", None) or (key in NOT_KEYS and not issubclass(kind, Descent)):
            continue
        declared = [
            base.model_fields[key] for base in kind.__mro__ if key in getattr(base, "model_fields", ())
        ]
        description = next((one.description for one in declared if one.description), None)
        assert description, f"{kind.__name__}.{key} needs a description"
        takes = [f"`{json.dumps(word)}`" for word in words_in(field.annotation)]
        for limit in field.metadata:
            takes += [f"{sign} {number(getattr(limit, n))}" for n, sign in SIGNS.items() if hasattr(limit, n)]
        yield f"`{key}`", default_of(field), ", ".join(takes), description


def table(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def page():
    parts = [INTRODUCTION]
    for title, (source, guide) in SECTIONS.items():
        parts.append(f"## {title}")
        if isinstance(source, type):
            parts += [
                f"See [the guide]({guide}).",
                table(["Key", "Default", "Words and limits", "Meaning"], rows_of(source)),
            ]
            continue
        owners = {}
        for name, kind in source.members.items():
            for row in rows_of(kind):
                owners.setdefault(row, []).append(f"`{name}`")
        keys = [row[0] for row in owners]
        rows = [
            [row[0], "all" if len(owners[row]) == len(source.members) else ", ".join(owners[row]), *row[1:]]
            for row in sorted(owners, key=lambda row: keys.index(row[0]))
        ]
        names = ", ".join(f"`{name}`" for name in source.members)
        parts.append(f"`{kind.TAG}` is one of {names}. See [the guide]({guide}).")
        parts.append(table(["Key", "For", "Default", "Words and limits", "Meaning"], rows))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
