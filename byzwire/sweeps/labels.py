"""Settings in a few words, for the names of cells and the labels of figures."""

import json
from collections.abc import Mapping
from typing import Any

from byzwire.common.components import user_code


def brief(value: Any) -> str:
    """A setting in a few words, as in `top-k k=6`."""
    if isinstance(value, Mapping):
        ordered = sorted(value.items(), key=lambda item: item[0] not in ("name", "kind"))
        return " ".join(
            brief(item) if key in ("name", "kind", "attack") else f"{key}={brief(item)}"
            for key, item in ordered
        )
    if isinstance(value, list):
        return ", ".join(map(brief, value)) or "none"
    if isinstance(value, str):
        return user_code.short(value)
    return f"{value:.10g}" if isinstance(value, float) else json.dumps(value, default=str)
