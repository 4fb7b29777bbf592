"""A user's own Python, named in an experiment as `file.py:name`. Each run loads it afresh."""

import inspect
import re
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np

from byzwire.common.components.user_modules import Folder, sources
from byzwire.common.errors import InputError, ProtocolError, RunError
from byzwire.common.numerics import DType, Floats

_folders: dict[Path, Folder] = {}


def split(text: object) -> tuple[Path, str] | None:
    """The file and the name, if `text` is a reference to code."""
    match = re.fullmatch(r"(.+\.py):(\w+)", text) if isinstance(text, str) else None
    return (Path(match[1]), match[2]) if match else None


def short(reference: str) -> str:
    """Without the folder, which differs between machines."""
    return reference.rpartition("/")[2]


def forget() -> None:
    """Have all of the users' code run again when it is next named, so that no run sees another's globals."""
    _folders.clear()


def load(reference: str) -> Any:
    if not (parts := split(reference)):
        raise InputError(f"{short(reference)}: write file.py:name, such as net.py:build")
    file, name = parts
    content, folder = sources(file), _folders.get(file.parent)
    if not folder or any(folder.sources.get(path, source) != source for path, source in content.items()):
        folder = _folders[file.parent] = Folder(file.parent)
    with blaming(reference, InputError):
        module = folder.run(content)
    if not hasattr(module, name):
        raise InputError(f"{file} defines no `{name}`")
    return getattr(module, name)


def takes(function: Any, parameter: str) -> bool:
    return callable(function) and parameter in inspect.signature(function).parameters


def require_signature(
    reference: str, function: Any, given: Sequence[str], options: Mapping[str, Any]
) -> None:
    """`given` names the arguments that byzwire passes before the options."""
    try:
        inspect.signature(function).bind(*given, **options)
    except TypeError as error:
        call = f"({', '.join(given)}) and its options"
        raise InputError(f"{short(reference)} is called with {call}: {error}") from None


@dataclass
class blaming:
    """Turns an exception into one line, with its place in a user's file, or else with `reference`.

    It is a class, like `contextlib.suppress`, since a generator would cost each frame microseconds.
    """

    reference: str
    kind: type[Exception] = RunError

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if not isinstance(error, Exception):
            return
        files = {str(path) for folder in _folders.values() for path in folder.sources}
        files.add(self.reference.rpartition(":")[0])
        frames = [frame for frame in traceback.extract_tb(trace) if frame.filename in files]
        is_explained = isinstance(error, InputError | RunError | ProtocolError) and self.kind is RunError
        if frames or (self.reference and not is_explained):
            text = " ".join(str(error).split()).partition(" For further information")[0]  # pydantic's link.
            where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else short(self.reference)
            raise self.kind(f"{where}: {type(error).__name__}: {text[:300]}") from error


def as_vector(value: Any, size: int, dtype: DType) -> Floats:
    """A copy of what a user's code returned. Call it while `blaming`."""
    if value is None:
        raise TypeError("the result is None; is a `return` missing?")
    with np.errstate(over="ignore"):
        vector = np.array(value, dtype)
    if vector.shape != (size,):
        raise ValueError(f"the result has shape {vector.shape} instead of ({size},)")
    return vector
