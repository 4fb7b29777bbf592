"""Writing a file so that a crash or a full disk leaves its old content or its new, and never a mixture."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from safetensors import SafetensorError

from byzwire.common.errors import InputError, RunError
from byzwire.common.storage.results import MODEL


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into an error that names it."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise RunError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def replacing_files(folder: Path, *, last: str = MODEL) -> Iterator[Path]:
    """Give a folder to write into. Each file moves to its place in `folder` once all are on the disk."""
    drafts = folder / ".draft"  # It also catches a writer's own temporary files.
    try:
        with writing(folder / last):
            shutil.rmtree(drafts, ignore_errors=True)
            drafts.mkdir(parents=True)
            yield drafts
            files = sorted(filter(Path.is_file, drafts.rglob("*")), key=lambda file: file == drafts / last)
            for file in files:
                _sync(file)
            for file in files:
                (place := folder / file.relative_to(drafts)).parent.mkdir(exist_ok=True)
                _sync(file.replace(place).parent)
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which becomes `path` once it is safely on the disk."""
    with replacing_files(path.parent, last=path.name) as drafts:
        yield drafts / path.name


@contextmanager
def locked(lock: Path, folder: Path) -> Iterator[None]:
    """Keep other runs out of `folder`, by a lock that forked processes do not inherit."""
    with ExitStack() as held:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            fcntl.lockf(held.enter_context(lock.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder} is in use by a run that is still going") from None
        except OSError as error:
            raise InputError(f"{folder}: cannot hold a run: {error.strerror}") from None
        yield


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
