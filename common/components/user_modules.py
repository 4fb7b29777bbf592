"""Running a user's file afresh, with the modules that it imports from beside it."""

import ast
import builtins
import importlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, cast

from byzwire.common.errors import InputError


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
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"byzwire", ""}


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


class Folder:
    """One run's copy of the code in one folder.

    Two folders may each have a `utils.py`. So Python sees one folder's modules at a time, and every import
    in a user's file first puts its own folder's in their place.
    """

    visible: ClassVar["Folder | None"] = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.sources: dict[Path, bytes] = {}
        self._named: dict[Path, ModuleType] = {}  # The files that the experiment names.
        self._neighbours: set[str] = set()
        self._hidden: dict[str, ModuleType] = {}

    def run(self, content: dict[Path, bytes]) -> ModuleType:
        """The module of the first of these files, which imports the others."""
        file, *others = content
        if file not in self._named:
            self.sources |= content
            self._show()
            new = {path.relative_to(self.path).parts[0].removesuffix(".py") for path in others}
            _take_out(new - self._neighbours)  # The calling program's own copies.
            self._neighbours |= new
            importlib.invalidate_caches()
            name = f"byzwire_user_{sha256(bytes(file)).hexdigest()[:12]}"
            loader = _Loader(name, str(file), self)
            module = module_from_spec(cast(ModuleSpec, spec_from_file_location(name, file, loader=loader)))
            sys.modules[name] = module
            loader.exec_module(module)
            self._named[file] = module
        return self._named[file]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        is_ours = name.partition(".")[0] in self._neighbours
        spec = PathFinder.find_spec(name, path or [str(self.path)]) if is_ours else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self)
        return spec

    def import_(self, *arguments: Any, **options: Any) -> ModuleType:
        self._show()
        return __import__(*arguments, **options)

    def _show(self) -> None:
        if (other := Folder.visible) is self:
            return
        if other:
            other._hidden = _take_out(other._neighbours)
            sys.meta_path.remove(other)
            sys.path[:] = [entry for entry in sys.path if entry is not other._entry]
        sys.modules.update(self._hidden)
        sys.meta_path.insert(0, self)
        self._entry: str = f"{self.path}/"  # For a name that the code works out as it runs.
        sys.path.append(self._entry)
        Folder.visible = self


def _take_out(names: set[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, folder: Folder) -> None:
        super().__init__(name, path)
        self._folder = folder

    def exec_module(self, module: ModuleType) -> None:
        """From the source, since the bytecode cache misses an edit within a second that keeps the length."""
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._folder.import_}
        exec(compile(self.get_data(self.path), self.path, "exec", dont_inherit=True), vars(module))
