"""Settings in a few words, for the names of cells and the labels of figures."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from byzwire.common.components import user_code
from byzwire.common.config.reading import with_texts

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def brief(value: Any) -> str:
    """A setting in a few words, as in `top-k k=6`."""
    if isinstance(value, Mapping):
        ordered = sorted(value.items(), key=lambda item: item[0] not in ("name", "kind"))
        bare = ("name", "kind", "attack")
        return " ".join(brief(item) if key in bare else f"{key}={brief(item)}" for key, item in ordered)
    if isinstance(value, list):
        return ", ".join(map(brief, value)) or "none"
    if isinstance(value, str):
        return value
    return f"{value:.10g}" if isinstance(value, float) else json.dumps(value, default=str)


def without_folders(values: list[Any]) -> list[Any]:
    """The same values, with only as much of each path as tells it from others of its name."""
    names: dict[str, str] = {}
    for paths in grouped(set(_texts_in(values)), user_code.short).values():
        shared = len(os.path.commonprefix([path.split("/")[:-1] for path in paths]))  # noqa: RUF071
        names |= {path: "/".join(path.split("/")[shared:]) for path in paths}
    return list(with_texts(values, names.__getitem__))


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts_in(item)]
    return [value] if isinstance(value, str) else []
