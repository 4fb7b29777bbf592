"""The figures that users report by name, such as a loss. None of them ever moves the model."""

import math
import re
from collections.abc import Mapping

from byzwire.common.errors import InputError

MOST_FIGURES = 64
_NAME = re.compile(r"[A-Za-z][\w ./@-]{0,63}", re.ASCII)  # Safe in a spreadsheet and on a terminal.


def legal_figures(figures: Mapping[str, float]) -> dict[str, float]:
    """Those of a worker's that may be kept."""
    names = sorted(figures) if len(figures) <= MOST_FIGURES else []
    return {name: figures[name] for name in names if _NAME.fullmatch(name) and math.isfinite(figures[name])}


def as_figures(given: object, source: str) -> dict[str, float]:
    """A user's own, each of which may be anything that is one number, such as a tensor."""
    if not isinstance(given, Mapping) or len(given) > MOST_FIGURES:
        raise InputError(f'{source}: give a dict of at most {MOST_FIGURES} numbers, such as {{"loss": 0.3}}')
    figures = {}
    for name, value in given.items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InputError(
                f"{source}: {name!r} cannot name a figure; use up to 64 letters, digits and _ ./@-"
            )
        try:
            figures[name] = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"{source}: `{name}` must be one number, not {type(value).__name__}") from None
    return figures
