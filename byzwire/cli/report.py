"""`byzwire report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders of runs or of sweeps.")],
    pdf: Annotated[bool, Option("--pdf", help="Save the figures as PDF, not as PNG.")] = False,
    target: Annotated[
        float | None, Option(min=0, help="The squared gradient norm to count the bytes to.")
    ] = None,
) -> None:
    """Write a page of figures and tables into the first folder."""
    from byzwire.sweeps.report import write_report

    print(f"Wrote {write_report(folders, 'pdf' if pdf else 'png', target)}")
