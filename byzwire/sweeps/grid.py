"""From an experiment file with a [grid] to its cells."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from hashlib import file_digest, sha256
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from byzwire.common.components import AnyCase, Section, setting, user_code
from byzwire.common.components.user_modules import sources
from byzwire.common.config import reading
from byzwire.common.data.source import files_in
from byzwire.common.errors import InputError
from byzwire.runtime.settings import validated
from byzwire.sweeps.labels import brief

MAX_CELLS = 100_000


class Options(Section):
    """The [sweep] section."""

    select: Annotated[Literal["loss", "grad-norm-sq"], AnyCase] = setting("loss", "It picks the best step.")


@dataclass(frozen=True)
class Cell:
    name: str  # That of its folder. It changes with the settings and with the content of the files.
    values: dict[str, Any]  # By grid key.
    table: dict[str, Any]
    refusal: str | None


def cells_of(file: Path, overrides: Iterable[str]) -> tuple[list[Cell], Options]:
    base = reading.overridden(file, overrides)
    grid, options = (
        base.pop("grid", {}),
        reading.parse_section(Options, base.pop("sweep", {}), f"{file}: sweep."),
    )
    # Whole blocks first, so that a key inside one is not lost.
    axes = dict(sorted(_axes("", grid), key=lambda axis: len(reading.key_parts(axis[0]))))
    if not axes:
        raise InputError(f'{file}: add a [grid] of dotted keys with lists, as in "method.step" = [0.5, 1]')
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise InputError(f"grid: {count:,} cells are above the limit of {MAX_CELLS:,}")
    digest = cache(_digest)
    combinations = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    cells = [_cell(base, values, file.parent, digest) for values in combinations]
    if all(cell.refusal for cell in cells):
        raise InputError(f"{file}: {cells[0].refusal}")
    return list({cell.name: cell for cell in cells}.values()), options


def _axes(key: str, value: Any) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(value, Mapping):  # The key was written without quotes.
        for name, inner in value.items():
            yield from _axes(f"{key}.{name}".lstrip("."), inner)
    elif isinstance(value, list) and value and key:
        yield key, [variant for choice in value for variant in _with_each_step(choice)]
    else:
        raise InputError(f"grid.{key}: give a list of values".replace(".:", ":"))


def _with_each_step(choice: Any) -> list[Any]:
    """A method's block may list steps of its own."""
    if isinstance(choice, Mapping) and isinstance(choice.get("step"), list):
        return [{**choice, "step": step} for step in choice["step"]]
    return [choice]


def _cell(base: dict[str, Any], values: dict[str, Any], folder: Path, digest: Any) -> Cell:
    table, refusal = reading.plain(base), None
    try:
        for key, value in values.items():
            reading.assign(table, key, reading.plain(value), "grid")
        settings = validated(table, folder)
        table, identity = settings.as_table(given_only=True), reading.relocated(settings, digest)
    except InputError as error:
        refusal, identity = str(error), table
    short = reading.with_texts(values, user_code.short)
    words = re.findall(r"[a-z0-9.]+", " ".join(map(brief, short.values())).lower())
    code = sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:10]
    return Cell(f"{'-'.join(words)[:60].strip('-.')}-{code}".lstrip("-"), values, table, refusal)


def _digest(path: str) -> str:
    if code := user_code.split(path):
        with suppress(InputError):
            digests = (sha256(source).hexdigest() for source in sources(code[0]).values())
            return "".join(digests) + code[1]
    if Path(path).is_absolute() and Path(path).is_dir():
        listed = [(str(file.relative_to(path)), _digest(str(file))) for file in files_in(Path(path))]
        return sha256(json.dumps(listed).encode()).hexdigest()
    with suppress(OSError), Path(path).open("rb") as content:
        return file_digest(content, "sha256").hexdigest()
    return path
