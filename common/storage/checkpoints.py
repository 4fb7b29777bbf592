"""A folder of one process's checkpoints: its states and some facts, in safetensors, with a checksum."""

import json
import logging
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from byzwire.common.components import State, in_place
from byzwire.common.numerics import Array
from byzwire.common.storage import versions
from byzwire.common.storage.files import replacing, writing

States = Mapping[str, State]  # By the prefix of their names in the file, such as "" or "shadow.".

KEPT = 3
_LARGE_BYTES = 100 * 10**6  # Of such checkpoints one fewer is kept.

log = logging.getLogger(__name__)


def _checksum(header: str, parts: Iterable[Array]) -> str:
    checksum = zlib.crc32(header.encode())
    for part in parts:
        checksum = zlib.crc32(part.data, checksum)
    return f"{checksum:08x}"


def _parts(file: Any, name: str) -> Iterator[Array]:
    """A matrix is read row by row, so that a resume needs no second copy of it."""
    stored = file.get_slice(name)
    shape = stored.get_shape()
    return (stored[row] for row in range(shape[0])) if len(shape) == 2 else iter([file.get_tensor(name)])


def _layout(arrays: Mapping[str, Array]) -> dict[str, str]:
    return {name: f"{array.dtype}{array.shape}" for name, array in arrays.items()}


def _prefix(name: str) -> str:
    return name[: name.rfind(".") + 1]


@dataclass(frozen=True)
class Checkpoint:
    """The state before round `round`. The server and its workers save theirs under one random `stamp`."""

    path: Path
    format: int
    round: int
    stamp: int
    facts: dict[str, Any]
    layout: dict[str, str]
    numbers: dict[str, float] = field(default_factory=dict)  # Python's own, which are no arrays.

    def fits(self, states: States) -> bool:
        needed = {prefix + name: a for prefix, state in states.items() for name, a in in_place(state).items()}
        return _layout(needed).items() <= self.layout.items() and {*map(_prefix, self.layout)} <= {*states}

    def load_into(self, states: States) -> None:
        for state in states.values():
            for name in vars(state).keys() - in_place(state):
                delattr(state, name)
        with safe_open(self.path, "numpy") as file:
            for key in [*self.layout, *self.numbers]:
                state, name = states[_prefix(key)], key.rpartition(".")[2]
                if (matrix := state.get(name)) is not None and matrix.ndim == 2:
                    for row, part in zip(matrix, _parts(file, key), strict=True):
                        row[:] = part
                else:
                    value = self.numbers[key] if key in self.numbers else file.get_tensor(key)[()]
                    setattr(state, name, value)


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob("round-*.safetensors"), reverse=True)

    def save(self, round: int, stamp: int, states: States, facts: Mapping[str, Any]) -> None:
        path = self.folder / f"round-{round:010d}.safetensors"
        values = {prefix + name: v for prefix, state in states.items() for name, v in vars(state).items()}
        numbers = {name: v for name, v in values.items() if not isinstance(v, np.generic | np.ndarray)}
        arrays = {name: np.asarray(v, order="C") for name, v in values.items() if name not in numbers}
        about = {"format": versions.CHECKPOINT, "round": round, "stamp": stamp, "facts": facts}
        header = json.dumps(about | {"layout": _layout(arrays), "numbers": numbers})
        with replacing(path) as draft:
            save_file(arrays, draft, {"byzwire": header, "crc32": _checksum(header, arrays.values())})
        is_large = sum(array.nbytes for array in arrays.values()) > _LARGE_BYTES
        # Any for later rounds belong to a course of the run that a resume has abandoned.
        kept = [other for other in self.paths() if other <= path][: KEPT - is_large]
        with writing(self.folder):
            for other in set(self.paths()).difference(kept):
                other.unlink()

    def intact(self) -> Iterator[Checkpoint]:
        """The checkpoints that pass their checksum, newest first."""
        for path in self.paths():
            if checkpoint := _verify(path):
                yield checkpoint
            else:
                log.warning("the checkpoint %s is damaged, and is passed over", path)


def _verify(path: Path) -> Checkpoint | None:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            header = json.loads(metadata["byzwire"])
            parts = (part for name in header["layout"] for part in _parts(file, name))
            if _checksum(metadata["byzwire"], parts) != metadata["crc32"]:
                return None
    except (OSError, SafetensorError, KeyError, IndexError, TypeError, ValueError):
        return None
    versions.require_known(path, header["format"], versions.CHECKPOINT)
    return Checkpoint(path, **header)
