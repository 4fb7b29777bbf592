"""A folder of one process's checkpoints: named arrays and some facts, in safetensors, with a checksum."""

import json
import logging
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from byzwire.common.arrays import Array
from byzwire.common.errors import InputError
from byzwire.common.files import replacing, writing

FORMAT = 2
KEPT = 3

log = logging.getLogger(__name__)


def _checksum(header: str, parts: Iterable[Array]) -> str:
    checksum = zlib.crc32(header.encode())
    for part in parts:
        checksum = zlib.crc32(part.data, checksum)
    return f"{checksum:08x}"


def _parts(file: Any, name: str) -> Iterator[Array]:
    """A table is read row by row, so that a resume needs no second copy of it."""
    stored = file.get_slice(name)
    shape = stored.get_shape()
    if len(shape) == 1:
        yield file.get_tensor(name)
    else:
        yield from (stored[row] for row in range(shape[0]))


def _layout(arrays: Mapping[str, Array]) -> dict[str, str]:
    return {name: f"{array.dtype}{array.shape}" for name, array in arrays.items()}


@dataclass(frozen=True)
class Checkpoint:
    """The state before round `round`. The server and its workers save theirs under one random `stamp`."""

    path: Path
    format: int
    round: int
    stamp: int
    facts: dict[str, Any]
    layout: dict[str, str]

    def fits(self, arrays: Mapping[str, Array]) -> bool:
        return self.layout == _layout(arrays)

    def load_into(self, arrays: Mapping[str, Array]) -> None:
        with safe_open(self.path, "numpy") as file:
            for name, array in arrays.items():
                for target, part in zip(
                    [array] if array.ndim == 1 else array, _parts(file, name), strict=True
                ):
                    target[...] = part


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob("round-*.safetensors"), reverse=True)

    def save(self, round: int, stamp: int, arrays: Mapping[str, Array], facts: Mapping[str, Any]) -> None:
        path = self.folder / f"round-{round:010d}.safetensors"
        header = json.dumps(
            {"format": FORMAT, "round": round, "stamp": stamp, "facts": facts, "layout": _layout(arrays)}
        )
        checksum = _checksum(header, arrays.values())
        with replacing(path) as draft:
            save_file(dict(arrays), draft, {"byzwire": header, "crc32": checksum})
        # Any for later rounds belong to a course of the run that a resume has abandoned.
        kept = [other for other in self.paths() if other <= path][:KEPT]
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
    if header["format"] > FORMAT:
        raise InputError(f"{path} was written by a newer byzwire; upgrade to resume from it")
    return Checkpoint(
        path, header["format"], header["round"], header["stamp"], header["facts"], header["layout"]
    )
