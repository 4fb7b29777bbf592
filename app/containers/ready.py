"""The demo's project, which is kept ready in docker/. `make docker-demo` writes it there."""

import sys
from pathlib import Path

from byzwire import demo
from byzwire.common.settings.files import load
from byzwire.containers.project import write_project
from byzwire.worker.attacks import ATTACKS

_SECONDS_PER_ROUND = 0.5  # Five minutes in all.


def write_demo(out: Path) -> None:
    write_project(load(demo.FILE, ATTACKS), out, pace=_SECONDS_PER_ROUND, build=True)


if __name__ == "__main__":
    write_demo(Path(sys.argv[1]))
