"""`byzwire sweep`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from byzwire.cli.options import INTERRUPTED, File, Overrides
from byzwire.common.errors import RunError


def sweep(
    file: File,
    out: Annotated[Path, Option(metavar="DIR", help="The sweep's folder. Finished cells are not run again.")],
    network: Annotated[bool, Option("--network", help="Run each cell over gRPC, not in simulation.")] = False,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Cells at once; by default one a core.")
    ] = None,
    dask: Annotated[str | None, Option(metavar="ADDRESS", help="Run the cells on this Dask cluster.")] = None,
    overrides: Overrides = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on in --out though the grid has lost cells.")
    ] = False,
) -> None:
    """Run every combination of the file's [grid]."""
    from byzwire.cli import display
    from byzwire.sweeps.sweep import RESULTS, run_sweep
    from byzwire.sweeps.trials import tally

    progress = partial(display.counter, "cell")
    try:
        trials = run_sweep(
            file, out, overrides or (), progress, network=network, jobs=jobs, dask=dask, resume=resume
        )
    except KeyboardInterrupt:
        print("Interrupted. Repeat the command to go on.")
        raise typer.Exit(INTERRUPTED) from None
    print(f"{tally(trials)}. The table is {out / RESULTS}; for figures, run `byzwire report` on {out}.")
    if failed := [trial for trial in trials if trial.summary["status"] == "failed"]:
        raise RunError(f"{failed[0].name}: {failed[0].summary['reason']}; repeat the command to try it again")
