"""Reading an experiment from TOML or a dict, with overrides, into Settings or one clear error."""

import math
import tomllib
from collections.abc import Callable, Iterable, Mapping
from datetime import date, time
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from byzwire.common.components import BadKeyError, Registry, Section, user_code
from byzwire.common.components.registry import Kind
from byzwire.common.components.section import locate
from byzwire.common.errors import InputError

MAX_FILE_BYTES = 64 << 20
_PATH_KEYS = {("data", "train"), ("data", "test"), ("data", "validation"), ("model", "init")}

AnySection = TypeVar("AnySection", bound=Section)
Description = str | PathLike[str] | Mapping[str, Any]


def overridden(experiment: Description, overrides: Iterable[str]) -> dict[str, Any]:
    """The experiment as plain values, with each KEY=VALUE applied."""
    given = experiment if isinstance(experiment, Mapping) else read_toml(Path(experiment))
    where = "" if isinstance(experiment, Mapping) else f"{experiment}: "
    try:
        table = dict(plain(given))
    except InputError as error:
        raise InputError(f"{where}{error}") from None
    except RecursionError:
        raise InputError(f"{where}the settings are nested too deeply") from None
    for override in overrides:
        _override(table, override)
    return table


def relocated(settings: Section, move: Callable[[str], str]) -> dict[str, Any]:
    """The settings as they were given, with each path replaced by what `move` makes of it."""
    table, paths = settings.as_table(given_only=True), set()

    def note(path: str) -> str:
        paths.add(path)
        return path

    settings.model_validate(table, context=note)
    return dict(with_texts(table, lambda text: move(text) if text in paths else text))


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB for an experiment")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text; save the file as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def parse_value(text: str) -> Any:
    """A value from the command line: TOML if it is that, and otherwise a bare word.

    No setting takes a date or NaN, so those are words too, and `nan` names the attack.
    """
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError as error:
        if text.startswith(("[", "{")):
            raise InputError(f"{text}: not a TOML value ({error}); put names in double quotes") from None
        return text
    is_word = isinstance(value, date | time) or (isinstance(value, float) and not math.isfinite(value))
    return text if is_word else plain(value)


def parse_component(given: str | Mapping[str, Any], registry: Registry[Kind], option: str) -> Kind:
    """A component from its name, a table, or the text of an inline table."""
    value = parse_value(given) if isinstance(given, str) else plain(given)
    try:
        return registry.parse(value)
    except ValidationError as error:
        raise InputError(f"{option}: {explain(error, value)}") from None
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


def parse_section(kind: type[AnySection], given: Any, prefix: str = "", folder: Path = Path()) -> AnySection:
    """Its paths are relative to `folder`."""
    table = plain(given)
    try:
        return kind.model_validate(table, context=partial(locate, folder=folder))
    except ValidationError as error:
        raise InputError(prefix + explain(error, table)) from None


def plain(value: Any) -> Any:
    """A copy made of TOML's types only, with keys in their one spelling. A key set to None is left out."""
    if isinstance(value, Mapping):
        table = {}
        for key, item in value.items():
            if _key_spelling(key) in table:
                raise InputError(f"{key}: this key is given twice, in two spellings")
            if item is not None:
                table[_key_spelling(key)] = plain(item)
        return table
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return fspath(value) if isinstance(value, PathLike) else value


def _key_spelling(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def _override(table: dict[str, Any], override: str) -> None:
    """Apply KEY=VALUE. No VALUE removes the key. A key of the grid follows `grid.` as it is."""
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {override}: write KEY=VALUE, such as method.step=0.5")
    parts = key_parts(key)
    setting = tuple(parts[1:] if parts[0] == "grid" else parts)
    is_path = setting in _PATH_KEYS or (setting == ("data", "classes") and not text.strip().startswith("["))

    def placed(word: str) -> str:  # Relative to the working directory, as for any path on a command line.
        is_folder = setting == ("model", "name") and Path(word).expanduser().is_dir()
        return locate(word, Path.cwd()) if is_path or is_folder or user_code.split(word) else word

    value = with_texts(parse_value(text.strip()), placed) if text.strip() else None
    grid, axis = table.get("grid"), ".".join(parts[1:])
    if parts[0] != "grid" or not isinstance(grid, dict) or not axis:
        assign(table, key, value, "--set")
    elif value is None:
        grid.pop(axis, None)
    else:
        grid[axis] = value


def key_parts(key: str) -> list[str]:
    return [_key_spelling(part) for part in key.replace("[", ".").replace("]", "").split(".")]


def assign(table: dict[str, Any], key: str, value: Any, source: str) -> None:
    """Set a dotted key, in which a number picks from a list. None removes it."""
    *parents, last = key_parts(key)
    node: Any = table
    for part in parents:
        node, place = _place(node, part, f"{source} {key}")
        child = node[place] if isinstance(node, list) else node.setdefault(place, {})
        if isinstance(child, str):
            node[place] = {"kind" if part == "model" else "name": child}
        node = node[place]
    node, place = _place(node, last, f"{source} {key}")
    if value is not None:
        node[place] = value
    elif isinstance(node, list) or place in node:
        del node[place]


def _place(node: Any, part: str, where: str) -> tuple[Any, Any]:
    if isinstance(node, list) and len(node) == 1 and not part.isdecimal():
        node = node[0]  # `attackers.count` needs no index where there is one group.
    if isinstance(node, list):
        if part.isdecimal() and int(part) < len(node):
            return node, int(part)
        raise InputError(f"{where}: before `{part}` comes a list of {len(node)}; give an index, from 0")
    if not isinstance(node, dict):
        raise InputError(f"{where}: what comes before `{part}` is a value, not a table")
    return node, part


def explain(error: ValidationError, table: Any) -> str:
    """The first faulty key, with its cause. A key that takes several types has an entry for each."""
    faults = [(_key(entry["loc"], table), entry) for entry in error.errors()]
    key, first = faults[0]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, BadKeyError):
        return f"{key}.{cause.key}: {cause}".lstrip(".")
    if cause:
        return f"{key}: {cause}".lstrip(": ")
    if first["type"] == "missing":
        return f"{key}.{first['loc'][-1]}: this key is required".lstrip(".")
    kinds = ("a table" if e["type"] == "model_type" else e["msg"] for other, e in faults if other == key)
    wanted = (kind.removeprefix("Input should be ") for kind in kinds)
    return f"{key}: expected {' or '.join(dict.fromkeys(wanted))}, not {repr(first['input'])[:60]}"


def _key(location: tuple[Any, ...], node: Any) -> str:
    """The part of pydantic's location that the user wrote; the rest names branches of unions."""
    parts = []
    for part in location:
        if (isinstance(node, dict) and part in node) or (isinstance(node, list) and isinstance(part, int)):
            parts.append(str(part))
            node = node[part]
    return ".".join(parts)
