"""A user's own Python, named in an experiment as `file.py:name`. Each run loads it afresh."""

import ast
import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from hashlib import sha256
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from byzwire.common.errors import InputError, RunError
from byzwire.common.numerics import DType, Floats

_loaded: dict[Path, tuple[dict[Path, bytes], ModuleType]] = {}  # By file, with the sources that made it.
_neighbours: dict[str, Path] = {}  # The folder of each name that those files import from beside them.


def split(text: object) -> tuple[Path, str] | None:
    """The file and the name, if `text` is a reference to code."""
    match = re.fullmatch(r"(.+\.py):(\w+)", text) if isinstance(text, str) else None
    return (Path(match[1]), match[2]) if match else None


def short(reference: str) -> str:
    """Without the folder, which differs between machines."""
    return reference.rpartition("/")[2]


@lru_cache(maxsize=256)
def _imported_names(source: bytes) -> set[str]:
    """Those inside functions too, and those given as text, as to `import_module`."""
    names = []
    with suppress(SyntaxError, ValueError):  # Running the file reports it.
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(names=aliases):
                    names += [alias.name for alias in aliases]
                case ast.ImportFrom(module=str(name), level=0):
                    names.append(name)
                case ast.Call(func=ast.Name("import_module") | ast.Attribute(attr="import_module")):
                    names += [str(given.value) for given in node.args if isinstance(given, ast.Constant)]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"byzwire"}


def sources(file: Path) -> dict[Path, bytes]:
    """The content of `file`, and of each module or package beside it that it imports, directly or not."""
    installed = [folder for folder in sys.path if folder.endswith("-packages")]
    found, waiting = {}, [file]
    for path in waiting:
        try:
            found[path] = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from None
        for name in sorted(_imported_names(found[path])):
            files = [*file.parent.glob(f"{name}.py"), *sorted((file.parent / name).rglob("*.py"))]
            if files and not PathFinder.find_spec(name, installed):
                waiting += [other for other in files if other not in waiting]
    return found


class _Uncached(SourceFileLoader):
    """Python's bytecode cache misses an edit within the same second that keeps the file's length."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _NeighbourFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        folder = _neighbours.get(name.partition(".")[0])
        spec = PathFinder.find_spec(name, path or [str(folder)]) if folder else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Uncached(name, spec.loader.path)
        return spec


sys.meta_path.insert(0, _NeighbourFinder)


def forget() -> None:
    """Have all of the users' code run again when it is next named, so that no run sees another's globals."""
    _loaded.clear()


def _module(file: Path) -> ModuleType:
    content = sources(file)
    if file in _loaded and _loaded[file][0] == content:
        return _loaded[file][1]
    _loaded.pop(file, None)
    in_use = {path for others, _ in _loaded.values() for path in list(others)[1:]}
    for path in list(content)[1:]:
        if path not in in_use:
            name = path.relative_to(file.parent).parts[0].removesuffix(".py")
            _neighbours[name] = file.parent
            for stale in [module for module in sys.modules if module.partition(".")[0] == name]:
                del sys.modules[stale]
    if str(file.parent) not in sys.path:  # For a name that the code works out as it runs.
        sys.path.append(str(file.parent))
    importlib.invalidate_caches()
    name = f"byzwire_user_{sha256(bytes(file)).hexdigest()[:12]}"
    spec = spec_from_file_location(name, file, loader=_Uncached(name, str(file)))
    assert spec and spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    with blaming(str(file), InputError):
        spec.loader.exec_module(module)
    _loaded[file] = content, module
    return module


def load(reference: str) -> Any:
    if not (parts := split(reference)):
        raise InputError(f"{short(reference)}: write file.py:name, such as net.py:build")
    file, name = parts
    if not hasattr(module := _module(file), name):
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


@contextmanager
def blaming(reference: str = "", kind: type[Exception] = RunError) -> Iterator[None]:
    """Turn an exception into one line, with its place in a user's file, or else with `reference`."""
    try:
        yield
    except Exception as error:
        files = {reference.rpartition(":")[0] or reference, *(str(p) for s, _ in _loaded.values() for p in s)}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        if not reference and (not frames or isinstance(error, InputError | RunError)):
            raise
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else short(reference)
        raise kind(f"{where}: {type(error).__name__}: {' '.join(str(error).split())[:300]}") from error


def as_vector(value: Any, size: int, dtype: DType) -> Floats:
    """A copy of what a user's code returned. Call it while `blaming`."""
    with np.errstate(over="ignore"):
        vector = np.array(value, dtype)
    if vector.shape != (size,):
        raise ValueError(f"the result has shape {vector.shape} instead of ({size},)")
    return vector
