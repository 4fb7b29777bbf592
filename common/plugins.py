"""A user's own Python, named in an experiment as `file.py:name`."""

import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from byzwire.common.arrays import DType, Floats
from byzwire.common.errors import InputError, RunError


def split(text: object) -> tuple[Path, str] | None:
    """The file and the name, if `text` is a reference to code."""
    match = re.fullmatch(r"(.+\.py):(\w+)", text) if isinstance(text, str) else None
    return (Path(match[1]), match[2]) if match else None


def short(reference: str) -> str:
    """Without the folder, which differs between machines."""
    return reference.rpartition("/")[2]


@cache
def _module(path: Path, source: bytes) -> ModuleType:
    """Run once for each content of the file. It may import the files beside it."""
    name = f"byzwire_user_{sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(compile(source, path, "exec"), vars(module))
    return module


def load(reference: str) -> Any:
    if not (parts := split(reference)):
        raise InputError(f"{short(reference)}: write file.py:name, such as net.py:build")
    path, name = parts
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    with blaming(reference, InputError):
        module = _module(path, source)
    if not hasattr(module, name):
        raise InputError(f"{path} defines no `{name}`")
    return getattr(module, name)


def require_signature(
    reference: str, function: Callable[..., Any], given: str, options: Mapping[str, Any]
) -> None:
    """`given` names the arguments that byzwire passes, such as "rows, f"."""
    try:
        inspect.signature(function).bind(*filter(None, given.split(", ")), **options)
    except TypeError as error:
        raise InputError(f"{short(reference)} is called with ({given}) and its options: {error}") from None


@contextmanager
def blaming(reference: str, kind: type[Exception] = RunError) -> Iterator[None]:
    """Turn an exception from a user's code into one line, with the place in their file."""
    try:
        yield
    except Exception as error:
        file = reference.rpartition(":")[0]
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        where = f"{file}, line {lines[-1]}" if lines else short(reference)
        raise kind(f"{where}: {type(error).__name__}: {' '.join(str(error).split())[:300]}") from error


def as_vector(value: Any, size: int, dtype: DType) -> Floats:
    """A copy of what a user's code returned. Call it while `blaming`."""
    with np.errstate(over="ignore"):
        vector = np.array(value, dtype)
    if vector.shape != (size,):
        raise ValueError(f"the result has shape {vector.shape} instead of ({size},)")
    return vector
