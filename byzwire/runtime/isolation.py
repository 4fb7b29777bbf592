"""A network run on behalf of a Python program, in a process of its own.

The launcher forks and takes over signals and the event loop, none of which is safe inside someone else's
program. multiprocessing cannot start it, since that would run the program's main file again.
"""

import logging
import os
import signal
import sys
from contextlib import nullcontext, suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from subprocess import PIPE, Popen
from types import SimpleNamespace
from typing import Any, cast

from byzwire.common.errors import InputError, RunError
from byzwire.common.storage.results import Summary
from byzwire.runtime import environment
from byzwire.runtime.job import Job
from byzwire.runtime.processes import end_with_parent
from byzwire.runtime.settings import load


def run_in_new_process(job: Job) -> Summary:
    ours, theirs = Pipe()
    command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
    env = environment.with_defaults() | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with Popen(command, stdin=PIPE, pass_fds=[theirs.fileno()], env=env, start_new_session=True) as process:
        theirs.close()
        try:
            ours.send(vars(job) | {"settings": job.settings.as_table(given_only=True), "watch": None})
            while isinstance(outcome := ours.recv(), logging.LogRecord):
                logging.getLogger(outcome.name).log(outcome.levelno, "%s", outcome.getMessage())
        except (EOFError, ConnectionError):
            raise RunError("the run's process died") from None
        finally:
            ours.close()
            process.communicate()  # Closes its input, which asks a run still going to checkpoint and stop.
    if isinstance(outcome, Exception):
        raise outcome
    return dict(outcome)


def _stop_with_caller() -> nullcontext[None]:
    end_with_parent(signal.SIGTERM, sys.stdin.fileno())  # Only now, since the forks are done.
    return nullcontext()


def _main(caller: "Connection[Any, Any]") -> None:
    from byzwire.runtime.local import run_locally  # The caller's own process must not import gRPC.

    def tell(news: object) -> None:
        with suppress(ConnectionError):
            caller.send(news)

    logging.getLogger("byzwire").addHandler(QueueHandler(cast(Any, SimpleNamespace(put_nowait=tell))))
    logging.getLogger("byzwire").setLevel(logging.INFO)
    job = caller.recv()
    try:
        tell(run_locally(Job(**job | {"settings": load(job["settings"]), "watch": _stop_with_caller})))
    except (InputError, RunError) as error:
        tell(error)


if __name__ == "__main__":
    _main(Connection(int(sys.argv[1])))
