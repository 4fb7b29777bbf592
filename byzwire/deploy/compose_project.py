"""Writing a compose project: a folder that holds all that an experiment's containers need."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import tomli_w

from byzwire.common.components import user_code
from byzwire.common.components.section import locate
from byzwire.common.components.user_modules import sources
from byzwire.common.config.reading import relocated
from byzwire.common.data import formats
from byzwire.common.data.source import files_in
from byzwire.common.errors import InputError
from byzwire.common.models.huggingface.settings import HuggingFace
from byzwire.common.numerics import cores
from byzwire.common.storage.files import writing
from byzwire.deploy import paths
from byzwire.deploy.bandwidth import parse_rates
from byzwire.deploy.compose_file import Deployment, compose_file
from byzwire.runtime.experiment import EXTERNAL_WORKERS, Experiment
from byzwire.runtime.job import prepare
from byzwire.runtime.settings import ExperimentSettings

_TEMPLATES = Path(__file__).parent


def write_project(
    settings: ExperimentSettings,
    out: Path,
    server_rate: str | None = None,
    worker_rate: str | None = None,
    data: str | None = None,
    *,
    pace: float = 0.0,
    build: bool = False,
) -> None:
    """`data` is the path of the workers' private files, with {id} for the worker."""
    if settings.model.EXTERNAL:
        raise InputError(EXTERNAL_WORKERS)
    for rate, option in [(server_rate, "--server-rate"), (worker_rate, "--worker-rate")]:
        if rate is not None:
            parse_rates(rate, option)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder; choose another")
    shards = _shards(settings, data)
    prepare(settings, "server")
    copies = {
        Path("private", f"worker-{worker}", file.relative_to(shard.parent)): file
        for worker, shard in shards.items()
        for file in _needed_for(str(shard))
    }
    hidden = (settings.data.test, settings.data.validation) if settings.data and shards else ()
    folders: dict[Path, int] = {}
    table = relocated(settings, lambda path: _place(path, copies, folders, private=path in hidden))
    if isinstance(settings.model, HuggingFace):
        copies |= _hub_cache(settings.model.name)
        # The containers share one machine.
        table["model"].setdefault("threads", cores.share(settings.workers))
    moved = [group["attack"] for group in table.get("attackers", ()) for _ in range(group.get("count", 1))]
    attacks = dict(enumerate(moved, settings.honest))
    names = {worker: shard.name for worker, shard in shards.items()}
    pretrained = isinstance(settings.model, HuggingFace)
    gpus = getattr(settings.model, "device", "").startswith("cuda")
    deployment = Deployment(
        settings.workers, attacks, names, server_rate, worker_rate, pace, build, pretrained, gpus
    )
    targets = [f"worker-{worker}:{paths.METRICS_PORT}" for worker in range(settings.workers)]
    texts = {
        Path("compose.yaml"): compose_file(deployment),
        Path("project", paths.EXPERIMENT.name): tomli_w.dumps(table),
        Path("prometheus", "workers.json"): json.dumps([{"targets": targets}], indent=1) + "\n",
    }
    for template in [*_TEMPLATES.glob("prometheus/*.yml"), *_TEMPLATES.glob("grafana/*/*")]:
        copies[template.relative_to(_TEMPLATES)] = template
    _write(out, texts, copies, [Path("private", "server")] if shards else [])


def _shards(settings: ExperimentSettings, pattern: str | None) -> dict[int, Path]:
    if not settings.private and pattern is None:
        return {}
    if not settings.private:
        raise InputError("--data: it is for an experiment with private data; remove it, or remove data.train")
    if pattern is None or "{id}" not in pattern:
        raise InputError("--data: with no data.train, name each worker's file, as in 'shards/part-{id}'")
    shards = [locate(pattern.replace("{id}", str(worker)), Path.cwd()) for worker in range(settings.workers)]
    for path in shards:
        Experiment(settings, path)  # Refuses now what that worker would.
    return dict(enumerate(map(Path, shards)))


def _place(path: str, copies: dict[Path, Path], folders: dict[Path, int], *, private: bool) -> str:
    """Note a file to copy, and return its path in a container. It keeps its name and its neighbours."""
    if not Path(path).is_absolute():  # A built-in data set, or a model's name on the hub.
        return path
    files, folder, name = _needed_for(path), Path(path).parent, Path(path).name
    if private:
        copies.update({Path("private", "server", file.relative_to(folder)): file for file in files})
        return str(paths.PRIVATE / name)
    place = f"files-{folders.setdefault(folder, len(folders))}"
    copies.update({Path("project", place, file.relative_to(folder)): file for file in files})
    return str(paths.EXPERIMENT.parent / place / name)


def _needed_for(path: str) -> list[Path]:
    """A data file with its labels, a folder's files, or code with what it imports from beside it."""
    if Path(path).is_dir():
        return files_in(Path(path))
    code = user_code.split(path)
    return list(sources(code[0])) if code else [Path(path), *formats.companions(Path(path))]


def _hub_cache(name: str) -> dict[Path, Path]:
    """The containers have no way out, so they get a cache of the hub that holds just that model."""
    from byzwire.common.models.huggingface import hub

    if Path(name).is_absolute():
        return {}
    snapshot = hub.folder_of(name)
    files = [*hub.files_of(snapshot), snapshot.parents[1] / "refs/main"]
    return {Path("project", paths.HUB.name, file.relative_to(snapshot.parents[2])): file for file in files}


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
