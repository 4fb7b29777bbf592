"""`byzwire report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from byzwire.cli.options import flag, option


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders of runs or of sweeps.")],
    pdf: bool = flag("--pdf", "Save the figures as PDF, not as PNG."),
    target: float | None = option(None, "NUMBER", "The squared gradient norm to count the bytes to.", min=0),
) -> None:
    """Write a page of figures and tables into the first folder."""
    from byzwire.sweeps.report import write_report

    print(f"Wrote {write_report(folders, 'pdf' if pdf else 'png', target)}")
