"""`byzwire run`."""

from datetime import datetime
from itertools import count
from pathlib import Path

from typer import Argument

from byzwire.cli.options import OVERRIDES, RESUME, STARTED, flag, option
from byzwire.common.errors import InputError


def run(
    file: Path | None = Argument(None, metavar="[FILE]", help="The experiment; by default a demo."),
    out: Path | None = option(None, "DIR", "The run's folder; by default under runs/."),
    simulate: bool = flag("--simulate", "Run in one process, with no network."),
    overrides: list[str] = OVERRIDES,
    resume: bool = RESUME,
) -> None:
    """Run a server and its workers on this machine, over gRPC."""
    from byzwire.cli import demo, display
    from byzwire.common.storage.results import EXPERIMENT
    from byzwire.runtime import simulation
    from byzwire.runtime.job import Job
    from byzwire.runtime.settings import load

    if resume and not out:
        raise InputError("--resume: give --out, the folder of the run to continue")
    if resume and out and not file:
        file = out / EXPERIMENT
        if not file.exists():
            raise InputError(f"--resume: {out} holds no run to continue; check the folder's name")
    settings = load(file or demo.FILE, overrides)
    job = Job(settings, out or _new_folder(file or demo.FILE), resume, STARTED, display.progress)
    if simulate:
        summary = simulation.simulate(job)
    else:
        from byzwire.runtime.local import run_locally  # A simulation needs no gRPC.

        summary = run_locally(job)
    display.conclude(summary, job)
    if not file:
        print(f"\n{demo.comparison(settings, summary)}")


def _new_folder(file: Path) -> Path:
    stem = f"{file.stem}-{datetime.now():%Y%m%d-%H%M%S}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(path for name in names if not (path := Path("runs", name)).exists())
