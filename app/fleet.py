"""The worker processes of a local run.

They are forked from the launcher once it has the data and the kernels, and before it starts gRPC. So they
import, parse and compile nothing, and they share the data's memory. They end when the launcher does,
however it ends.
"""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from byzwire.common.errors import InputError, RunError
from byzwire.common.experiment import Experiment
from byzwire.server.folder import RunFolder
from byzwire.worker.client import Client, Route, take_part
from byzwire.worker.participant import host

log = logging.getLogger(__name__)


@contextmanager
def fleet(
    experiment: Experiment, folder: RunFolder, tokens: Sequence[str]
) -> Iterator[Callable[[int], None]]:
    """A process per honest worker and per group of attackers. Yields the way to tell them the port."""
    settings = experiment.settings
    groups = [range(w, w + 1) for w in range(settings.honest)] + [ids for ids, _ in settings.groups()]
    news, lifeline = os.pipe(), os.pipe()
    children: list[int] = []

    def announce(port: int) -> None:
        for _ in children:
            os.write(news[1], port.to_bytes(2))

    try:
        sys.stdout.flush()
        for ids in groups:
            try:
                child = os.fork()
            except OSError as error:
                raise RunError(f"cannot start worker {ids[0]}: {error.strerror}; try --simulate") from None
            if not child:
                _live(experiment, ids, folder, tokens, news, lifeline)
            children.append(child)
        yield announce
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)
        for descriptor in (*news, *lifeline):
            os.close(descriptor)


def _live(
    experiment: Experiment,
    ids: range,
    folder: RunFolder,
    tokens: Sequence[str],
    news: tuple[int, int],
    lifeline: tuple[int, int],
) -> NoReturn:
    try:
        signal.signal(
            signal.SIGINT, signal.SIG_IGN
        )  # Ctrl-C reaches the whole group; the server leads the stop.
        os.close(lifeline[1])
        threading.Thread(target=_die_with_launcher, args=(lifeline[0],), daemon=True).start()
        logging.getLogger("byzwire").setLevel(logging.ERROR)  # The server reports the same events.
        participants = host(experiment, ids, folder.worker_store)
        address = f"127.0.0.1:{int.from_bytes(os.read(news[0], 2))}"
        clients = [Client(one, Route(address, tokens[one.worker])) for one in participants]
        asyncio.run(take_part(clients, [signal.SIGTERM]))
    except (InputError, RunError) as error:
        log.error("%s", error)
    except Exception:
        log.exception("worker %d failed", ids[0])
    finally:
        os._exit(0)  # Never return into the launcher's stack.


def _die_with_launcher(lifeline: int) -> None:
    os.read(lifeline, 1)  # Nothing is ever written, so this returns when the last writer is gone.
    os._exit(1)
