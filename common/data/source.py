"""Rows as a file gives them, whatever its format."""

import bz2
import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from byzwire.common.data.features import Features, is_sparse, values_of
from byzwire.common.errors import InputError
from byzwire.common.numerics import Array, DType, Indices

MAX_FEATURES = 100_000_000
MAX_LINE_CHARS = 1 << 28

OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@dataclass(frozen=True)
class Source:
    name: str
    rows: Features
    labels: Array | None  # Floats or texts.
    lines: Indices | None = None
    shape: tuple[int, ...] | None = None  # That of a row. None: the columns are a LIBSVM file's own indices.
    columns: list[str] | None = None
    items: Literal["dataset", "texts", "tokens", "images"] | None = (
        None  # What the rows are, if not features.
    )
    has_classes: bool = True  # Else the targets are in the items, and the labels are all 0.

    def fault(self, row: int, problem: str) -> InputError:
        if self.items == "images":
            return InputError(f"{self.rows[row]}: {problem}")
        place = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return InputError(f"{self.name}, {place}: {problem}")

    def fault_at_entry(self, entry: int, problem: str) -> InputError:
        if not is_sparse(self.rows):
            return self.fault(entry // self.rows.shape[1], problem)
        return self.fault(int(np.searchsorted(self.rows.indptr, entry, side="right")) - 1, problem)

    def require_finite(self, dtype: DType) -> None:
        values, limit = values_of(self.rows).reshape(-1), np.finfo(dtype).max
        if values.dtype.kind == "f" and not -limit <= values.min(initial=0) <= values.max(initial=0) <= limit:
            entry = int((~(np.abs(values) <= limit)).argmax())
            column = self.rows.indices[entry] if is_sparse(self.rows) else entry % self.rows.shape[1]
            where = f"in column {self.columns[column]!r}" if self.columns else f"at index {column}"
            is_nan = np.isnan(values[entry])
            cause = "NaN; fill it in, or drop the row" if is_nan else f"too large for {dtype}"
            raise self.fault_at_entry(entry, f"the value {where} is {cause}")


def suffix_of(path: str | Path) -> str:
    """The one that tells the format, whatever the file is compressed with."""
    return next((s.lower() for s in reversed(Path(path).suffixes) if s.lower() not in OPENERS), "")


def files_in(folder: Path) -> list[Path]:
    """At any depth, in an order that all machines agree on, without what systems and tools hide there."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += [Path(parent, name) for name in sorted(files) if not name.startswith(".")]
    return found


@contextmanager
def opened(path: str, *, text: bool) -> Iterator[IO[Any]]:
    """The file, decompressed if its name says so."""
    options = {"mode": "rt", "encoding": "utf-8-sig", "errors": "replace"} if text else {"mode": "rb"}
    try:
        with OPENERS.get(Path(path).suffix.lower(), open)(path, **options) as file:
            yield file
    except (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def lines_of(path: str, file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS), ""), 1):
        if len(line) == MAX_LINE_CHARS:
            raise InputError(f"{path}, line {number}: longer than the limit of {MAX_LINE_CHARS:,} characters")
        yield line
