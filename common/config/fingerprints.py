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
    # Files may move. The training rows and a pretrained model are compared by their digests.
    *("data.train", "data.test", "model.name"),
    *("model.device", "model.threads", "model.autocast"),
    *("tensorboard", "early_stopping.figure", "early_stopping.goal", "early_stopping.patience"),
}
STEPS = {"method.step", "method.optimizer.lr", "method.schedule.rounds"}  # A resume may change them too.
_SERVER_ONLY = (
    *("target_grad_norm_sq", "model.init", "attackers."),
    *("defense.tolerate", "defense.chain.", "method.schedule.rounds"),
)
_SHARED_DATA_ONLY = ("data.train", "data.split", "data.holdout", "data.validation", "attackers")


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
    values = dict(_flatten("", table))
    free = _FREE_ON_RESUME | (
        {"data.validation"} if isinstance(values.get("data.validation"), str) else set()
    )
    fingerprint = {key: _short(value) for key, value in values.items() if key not in free}
    return fingerprint | ({"data.train": f"(digest {digest})"} if digest else {})


def of_tensors(parameters: ParameterSpec) -> str:
    listed = json.dumps([*parameters.shapes.items(), sorted(parameters.statistics)])
    return f"(digest {sha256(listed.encode()).hexdigest()[:16]})"


def of_handshake(run: Fingerprint, dim: int, attackers: int, *, local_steps: bool) -> Fingerprint:
    """The number of attackers counts only because the rows are split among the other workers."""
    server_only = (*_SERVER_ONLY, "method.step") if local_steps else _SERVER_ONLY
    return _without(server_only, run) | {"dim": str(dim), "attackers": str(attackers)}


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
