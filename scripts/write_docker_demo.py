"""The demo's project, which is kept ready in docker/. `make docker-demo` writes it there."""

import sys
from pathlib import Path

from byzwire.cli import demo
from byzwire.deploy.compose_project import write_project
from byzwire.runtime.settings import load

_SECONDS_PER_ROUND = 0.5  # Five minutes in all.


def write_demo(out: Path) -> None:
    write_project(load(demo.FILE), out, pace=_SECONDS_PER_ROUND, build=True)


if __name__ == "__main__":
    write_demo(Path(sys.argv[1]))
