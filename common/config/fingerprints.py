"""The settings that must stay the same across a resume, and between a worker and its server."""

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

from byzwire.common.components import user_code
from byzwire.common.numerics import ParameterSpec

Fingerprint = dict[str, str]

_FREE_ON_RESUME = {
    *("rounds", "eval_every", "checkpoint_every", "round_timeout", "grace", "join_timeout"),
    *("data.train", "data.test"),  # Files may move. The training rows are compared by their digest.
    *("model.device", "model.threads"),
}
_SERVER_ONLY = (
    *("target_grad_norm_sq", "model.init", "attackers."),
    *("defense.tolerate", "defense.chain.", "method.schedule.rounds"),
)
_SHARED_DATA_ONLY = ("data.train", "data.split", "data.holdout", "attackers")


def _flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flatten(f"{key}.{name}".lstrip("."), item)
    else:
        yield key, value


def _short(value: Any) -> str:
    text = json.dumps(user_code.short(value) if user_code.split(value) else value, default=str)
    return text if len(text) <= 80 else f"(digest {sha256(text.encode()).hexdigest()[:16]})"


def _without(starts: tuple[str, ...], fingerprint: Mapping[str, str]) -> Fingerprint:
    return {key: value for key, value in fingerprint.items() if not key.startswith(starts)}


def of_run(table: Mapping[str, Any], digest: str | None) -> Fingerprint:
    """What a resume may not change, from the resolved settings as plain values."""
    fingerprint = {key: _short(value) for key, value in _flatten("", table) if key not in _FREE_ON_RESUME}
    return fingerprint | ({"data.train": f"(digest {digest})"} if digest else {})


def of_tensors(parameters: ParameterSpec) -> str:
    listed = json.dumps([*parameters.shapes.items(), sorted(parameters.statistics)])
    return f"(digest {sha256(listed.encode()).hexdigest()[:16]})"


def of_handshake(run: Fingerprint, dim: int, attackers: int) -> Fingerprint:
    """The number of attackers counts only because the rows are split among the other workers."""
    return _without(_SERVER_ONLY, run) | {"dim": str(dim), "attackers": str(attackers)}


def disagreements(server: Mapping[str, str], worker: Mapping[str, str]) -> str:
    """Where one side has no shared training file, how the other splits its file does not matter."""
    if "data.train" not in server or "data.train" not in worker:
        server, worker = (_without(_SHARED_DATA_ONLY, one) for one in (server, worker))
    return differences(server, worker, "on the server", "on the worker")


def differences(ours: Mapping[str, str], theirs: Mapping[str, str], us: str, them: str) -> str:
    """Name the keys that differ, or return "". `theirs` may come from the network."""

    def show(fingerprint: Mapping[str, str], key: str) -> str:
        return _printable(fingerprint.get(key, "not set"))

    found = [
        f"{_printable(key)} is {show(ours, key)} {us} and {show(theirs, key)} {them}"
        for key in [*ours, *sorted(set(theirs) - set(ours))]
        if ours.get(key) != theirs.get(key)
    ]
    return "; ".join(found[:8]) + (f"; and {len(found) - 8} more" if len(found) > 8 else "")


def _printable(text: str) -> str:
    return text[:80].encode("unicode_escape").decode()
