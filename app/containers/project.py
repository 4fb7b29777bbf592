"""Writing a compose project: a folder that holds all that an experiment's containers need."""

import json
import shutil
import sys
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

import tomli_w

from byzwire.common import plugins
from byzwire.common.component import locate
from byzwire.common.data import formats
from byzwire.common.data.builtin import PREFIX
from byzwire.common.errors import InputError
from byzwire.common.experiment import Experiment
from byzwire.common.files import writing
from byzwire.common.settings.files import relocated
from byzwire.common.settings.schema import Settings
from byzwire.containers import layout
from byzwire.containers.links import parse_rates
from byzwire.containers.services import Plan, compose_file
from byzwire.launch import prepare
from byzwire.worker.attacks import ATTACKS

_TEMPLATES = Path(str(files("byzwire"))) / "docker"


def write_project(
    settings: Settings,
    out: Path,
    server_rate: str | None = None,
    worker_rate: str | None = None,
    data: str | None = None,
    *,
    pace: float = 0.0,
    build: bool = False,
) -> None:
    """`data` is the path of the workers' private files, with {id} for the worker."""
    for rate, option in [(server_rate, "--server-rate"), (worker_rate, "--worker-rate")]:
        if rate is not None:
            parse_rates(rate, option)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder; choose another")
    shards = _shards(settings, data)
    prepare(settings, "server")
    copies = {
        Path("private", f"worker-{worker}", file.name): file
        for worker, shard in shards.items()
        for file in _needed_for(str(shard))
    }
    hidden = settings.data.test if settings.data and shards else None
    table = relocated(settings, ATTACKS, lambda path: _place(path, copies, private=path == hidden))
    moved = [group["attack"] for group in table.get("attackers", ()) for _ in range(group.get("count", 1))]
    attacks = dict(enumerate(moved, settings.honest))
    names = {worker: shard.name for worker, shard in shards.items()}
    plan = Plan(settings.workers, attacks, names, server_rate, worker_rate, pace, build)
    targets = [f"worker-{worker}:{layout.METRICS_PORT}" for worker in range(settings.workers)]
    texts = {
        Path("compose.yaml"): compose_file(plan),
        Path("project", layout.EXPERIMENT.name): tomli_w.dumps(table),
        Path("prometheus", "workers.json"): json.dumps([{"targets": targets}], indent=1) + "\n",
    }
    for template in [*_TEMPLATES.glob("prometheus/*.yml"), *_TEMPLATES.glob("grafana/*/*")]:
        copies[template.relative_to(_TEMPLATES)] = template
    _write(out, texts, copies, [Path("private", "server")] if shards else [])


def _shards(settings: Settings, pattern: str | None) -> dict[int, Path]:
    if not settings.private and pattern is None:
        return {}
    if not settings.private:
        raise InputError("--data: it is for an experiment with private data; remove it, or remove data.train")
    if pattern is None or "{id}" not in pattern:
        raise InputError("--data: with no data.train, name each worker's file, as in 'shards/part-{id}'")
    paths = [locate(pattern.replace("{id}", str(worker)), Path.cwd()) for worker in range(settings.workers)]
    for path in paths:
        Experiment(settings, path)  # Refuses now what that worker would.
    return dict(enumerate(map(Path, paths)))


def _place(path: str, copies: dict[Path, Path], *, private: bool) -> str:
    """Note a file to copy, and return its path in a container. It keeps its name and its neighbours."""
    if path.startswith(PREFIX):
        return path
    files, name = _needed_for(path), Path(path).name
    if private:
        copies.update({Path("private", "server", file.name): file for file in files})
        return str(layout.PRIVATE / name)
    folders = dict.fromkeys(
        [*(old.parent for new, old in copies.items() if new.parts[0] == "project"), files[0].parent]
    )
    place = f"files-{list(folders).index(files[0].parent)}"
    copies.update({Path("project", place, file.name): file for file in files})
    return str(layout.EXPERIMENT.parent / place / name)


def _needed_for(path: str) -> list[Path]:
    """A data file with its labels, or a file of code with those that it imports from beside it."""
    if not (code := plugins.split(path)):
        return [Path(path), *formats.companions(Path(path))]
    names = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    imported = (Path(name) for name in names if isinstance(name, str))
    return [code[0], *(file for file in imported if file.parent == code[0].parent)]


def _write(out: Path, texts: Mapping[Path, str], copies: Mapping[Path, Path], folders: list[Path]) -> None:
    """The containers' user must read all that is mounted, so the top folder alone keeps other users out."""
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        out.chmod(0o700)
        for folder in [*folders, *(name.parent for name in [*texts, *copies])]:
            (out / folder).mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (out / name).write_text(text, "utf-8")
        for name, source in copies.items():
            shutil.copyfile(source, out / name)
        for path in out.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)
