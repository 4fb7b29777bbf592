"""`byzwire sweep`."""

from functools import partial
from pathlib import Path

import typer

from byzwire.cli.options import INTERRUPTED, OVERRIDES, File, flag, option
from byzwire.common.errors import RunError


def sweep(
    file: File,
    out: Path = option(..., "DIR", "The sweep's folder. Finished cells are not run again."),
    network: bool = flag("--network", "Run each cell over gRPC, not in simulation."),
    jobs: int | None = option(None, "N", "Cells at once; by default one a core.", min=1),
    dask: str | None = option(None, "ADDRESS", "Run the cells on this Dask cluster."),
    overrides: list[str] = OVERRIDES,
    resume: bool = flag("--resume", "Go on in --out though the grid has lost cells."),
) -> None:
    """Run every combination of the file's [grid]."""
    from byzwire.cli import display
    from byzwire.sweeps.sweep import RESULTS, Where, run_sweep
    from byzwire.sweeps.trials import tally

    progress = partial(display.counter, "cell")
    try:
        trials = run_sweep(file, out, overrides, progress, Where(network, jobs, dask), resume=resume)
    except KeyboardInterrupt:
        print("Interrupted. Repeat the command to go on.")
        raise typer.Exit(INTERRUPTED) from None
    print(f"{tally(trials)}. The table is {out / RESULTS}; for figures, run `byzwire report` on {out}.")
    if failed := [trial for trial in trials if trial.summary["status"] == "failed"]:
        raise RunError(f"{failed[0].name}: {failed[0].summary['reason']}; repeat the command to try it again")
