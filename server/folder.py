"""A run's folder: claiming it, checking a resume against it, and writing the results."""

import json
import logging
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import tomli_w

from byzwire.common.config import fingerprints
from byzwire.common.config.plan import Plan
from byzwire.common.config.stored import current_fingerprint, read_settings
from byzwire.common.errors import InputError
from byzwire.common.storage.checkpoints import Checkpoint, CheckpointStore
from byzwire.common.storage.files import locked, replacing, writing
from byzwire.common.storage.results import CHECKPOINTS, EXPERIMENT, HISTORY, MODEL, SUMMARY, read_history
from byzwire.server.migration import fingerprint_of

log = logging.getLogger(__name__)


class RunFolder:
    """Locked for as long as it is entered. `checkpoint` is the one to resume from, if any."""

    def __init__(self, path: Path, plan: Plan, *, resume: bool, resumable: bool = True) -> None:
        self.resumable = resumable  # Else no checkpoint is written.
        self.path = path
        self.store = CheckpointStore(path / CHECKPOINTS / "server")
        self.checkpoint: Checkpoint | None = None
        self.history: list[dict[str, Any]] = []  # The rows that a resume goes on from.
        self.has_new_step = False
        self._plan = plan
        self._resume = resume
        self._files = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as files:
            self._refuse_if_taken()
            files.enter_context(locked(self.path / CHECKPOINTS / ".lock", self.path))
            self._refuse_if_taken()
            if self._resume:
                self._find_checkpoint()
            with replacing(self.path / EXPERIMENT) as draft:
                draft.write_text(tomli_w.dumps(self._plan.settings.as_table()), "utf-8")
            self._cut_history()
            with suppress(InputError):  # A history may be absent, or have no row yet.
                self.history = read_history(self.path)
            self._files = files.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def worker_store(self, worker: int) -> CheckpointStore | None:
        return CheckpointStore(self.path / CHECKPOINTS / f"worker-{worker}") if self.resumable else None

    def _refuse_if_taken(self) -> None:
        if self._resume and (self.path / CHECKPOINTS).is_dir():
            return
        names = [name for name in (EXPERIMENT, MODEL, HISTORY, SUMMARY) if (self.path / name).exists()]
        if names or self.store.paths():
            mend = "choose another folder" + ("" if self._resume else ", or continue that run with --resume")
            raise InputError(f"{self.path} already holds {(names or [CHECKPOINTS])[0]}; {mend}")

    def _find_checkpoint(self) -> None:
        self.checkpoint = next(self.store.intact(), None)
        now = self._plan.fingerprint
        if self.checkpoint:
            before = current_fingerprint(fingerprint_of(self.checkpoint), now)
        elif self.store.paths():
            raise InputError(f"every checkpoint in {self.store.folder} is damaged; start a new run")
        elif (self.path / EXPERIMENT).exists():
            before = self._plan.marks | fingerprints.of_run(read_settings(self.path), self._plan.digest)
        else:
            before = now
        for key in fingerprints.STEPS & before.keys() & now.keys():
            if before[key] != now[key]:
                log.info("%s changes from %s to %s", key, before[key], now[key])
                before[key], self.has_new_step = now[key], True
        if found := fingerprints.differences(before, now, "in the saved run", "now"):
            raise InputError(f"cannot resume {self.path} with changed settings: {found}")
        done, rounds = self.checkpoint.round if self.checkpoint else 0, self._plan.settings.rounds
        if done > rounds:
            raise InputError(f"rounds: {self.path} has done {done} already, so {rounds} is too few to resume")
        if done:
            log.info("resuming from round %d", done)
        else:
            log.info("%s holds no checkpoint yet, so a new run starts at round 0", self.path)

    def _cut_history(self) -> None:
        """Drop the rows that the run will write again, and any that a crash left half written."""
        path, start = self.path / HISTORY, self.checkpoint.round if self.checkpoint else 0

        def stands(line: bytes) -> bool:
            first = line.partition(b",")[0]
            return line.endswith(b"\n") and (first == b"round" or (first.isdigit() and int(first) < start))

        with writing(path), suppress(FileNotFoundError), path.open("r+b") as file:
            file.truncate(sum(map(len, takewhile(stands, file))))

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        with replacing(self.path / SUMMARY) as draft:
            draft.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", "utf-8")
