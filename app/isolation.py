"""A network run on behalf of a Python program, in a process of its own.

The launcher forks and takes over signals and the event loop, none of which is safe inside someone else's
program. The job goes in as one line of JSON, and log records and the outcome come back the same way.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from byzwire import environment, launch
from byzwire.common.errors import InputError, RunError
from byzwire.common.settings.files import load
from byzwire.server.training import Summary
from byzwire.worker.attacks import ATTACKS

_ERRORS = {error.__name__: error for error in (InputError, RunError)}


def run_in_new_process(job: launch.Job) -> Summary:
    request = {
        "settings": job.settings.as_table(exclude_unset=True),
        "out": str(job.out),
        "resume": job.resume,
        "started": job.started,
        "resumable": job.resumable,
    }
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment.with_defaults() | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        try:
            print(json.dumps(request), file=process.stdin, flush=True)
            return _outcome(process.stdout)
        finally:
            process.communicate()  # Closes its input, which asks a run still going to checkpoint and stop.


def _outcome(lines: IO[str]) -> Summary:
    for line in lines:
        match json.loads(line):
            case ["log", name, level, text]:
                logging.getLogger(name).log(level, "%s", text)
            case ["error", kind, text]:
                raise _ERRORS[kind](text)
            case ["summary", summary]:
                return dict(summary)
    raise RunError("the run's process died")


def _tell(*words: Any) -> None:
    print(json.dumps(words), flush=True)


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(BrokenPipeError):
            _tell("log", record.name, record.levelno, self.format(record))


def _stop_with_caller() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _main() -> None:
    request = json.loads(sys.stdin.readline())
    logging.getLogger("byzwire").addHandler(_Relay())
    logging.getLogger("byzwire").setLevel(logging.INFO)

    def watch() -> nullcontext[None]:
        threading.Thread(target=_stop_with_caller, daemon=True).start()  # Only now that the forks are done.
        return nullcontext()

    try:
        settings = load(request["settings"], ATTACKS)
        job = launch.Job(
            settings, Path(request["out"]), request["resume"], request["started"], watch, request["resumable"]
        )
        outcome = ["summary", launch.run_locally(job)]
    except (InputError, RunError) as error:
        outcome = ["error", type(error).__name__, str(error)]
    with suppress(BrokenPipeError):
        _tell(*outcome)


if __name__ == "__main__":
    _main()
