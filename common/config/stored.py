"""The one way by which settings that an earlier run stored are read, whichever release wrote them.

Stored settings are complete. So a key that they lack did not exist yet, and `ADDED` says how runs behaved
without it. A new key needs a line there, and may then have any default.
"""

from pathlib import Path
from typing import Any

from byzwire.common.compression.plain import Identity
from byzwire.common.config import fingerprints
from byzwire.common.config.fingerprints import Fingerprint
from byzwire.common.config.reading import parse_section, plain, read_toml
from byzwire.common.config.schema import AnySettings, Defense
from byzwire.common.methods.diloco import Diloco
from byzwire.common.storage.results import CHECKPOINTS, EXPERIMENT

# The section, the name of the component there if only that one has the key, the key, and its value.
ADDED: list[tuple[str, str | None, str, Any]] = [
    ("data", None, "regression", False),
    ("method", None, "weight_decay", 0.0),
    ("method", None, "schedule", {"name": "constant", "warmup": 0}),
    ("method.uplink", "top-k", "values", "exact"),
    ("method.downlink", "top-k", "values", "exact"),
]


def read_settings(folder: Path) -> dict[str, Any]:
    """Those of the run in `folder`, as plain values. None of the code that they name is run."""
    table = dict(plain(read_toml(folder / EXPERIMENT)))
    for path, name, key, value in ADDED:
        if isinstance(section := _at(table, *path.split(".")), dict) and name in (None, section.get("name")):
            section.setdefault(key, value)
    return table


def current_fingerprint(stored: Fingerprint, now: Fingerprint) -> Fingerprint:
    """A stored run's fingerprint, with the newer keys that the settings `now` have."""
    added = fingerprints.of_run({f"{path}.{key}": value for path, _, key, value in ADDED}, None)
    return {key: value for key, value in added.items() if key in now} | stored


def as_saved(settings: AnySettings, folder: Path) -> AnySettings:
    """The settings of a resume. The defence, the downlink, the steps and a schedule's span stay its own.

    Their defaults depend on the release and on `rounds`, which may have changed. A given value stands.
    """
    if not (folder / EXPERIMENT).exists() or not (folder / CHECKPOINTS).is_dir():
        return settings
    table, defense, method = read_settings(folder), settings.defense, settings.method
    kept = {key: _at(table, "defense", key) for key in {"tolerate", "chain"} - defense.model_fields_set}
    # Code runs only if the caller names it.
    kept = {key: value for key, value in kept.items() if value is not None and ".py:" not in str(value)}
    own = parse_section(Defense, kept, f"{folder / EXPERIMENT}: defense.")
    if span := _at(table, "method", "schedule", "rounds"):
        method = method.updated(schedule=method.schedule.resolve(span))
    if "downlink" not in method.model_fields_set and _at(table, "method", "downlink", "name") == "identity":
        method = method.updated(downlink=Identity())
    if method.step == "auto" or "step" not in method.model_fields_set:
        method = method.updated(step=_at(table, "method", "step") or method.step)
    if isinstance(method, Diloco) and _at(table, "method", "optimizer", "name") == method.optimizer.name:
        method = method.updated(optimizer=method.optimizer.filled(lr=_at(table, "method", "optimizer", "lr")))
    defense = defense.updated(**{key: getattr(own, key) for key in kept})
    return settings.updated(defense=defense, method=method)


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
