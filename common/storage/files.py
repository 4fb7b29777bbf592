"""Writing a file so that a crash or a full disk leaves its old content or its new, and never a mixture."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from safetensors import SafetensorError

from byzwire.common.errors import InputError, RunError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into an error that names it."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise RunError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which becomes `path` once it is safely on the disk."""
    drafts = path.with_name(".draft")  # A folder, so that it also catches a writer's own temporary files.
    try:
        with writing(path):
            drafts.mkdir(parents=True, exist_ok=True)
            yield drafts / path.name
            _sync(drafts / path.name)
            (drafts / path.name).replace(path)
            _sync(path.parent)
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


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
