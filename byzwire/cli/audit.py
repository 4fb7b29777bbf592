"""`byzwire audit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from byzwire.cli.options import RunDir, TrustCode


def audit(
    folder: RunDir,
    radius: Annotated[
        float, Option(help="The most by which a feature may change, as a share of its range.")
    ] = 0.1,
    budget: Annotated[int, Option(min=1, help="Queries for each attack on each example.")] = 10_000,
    examples: Annotated[int, Option(min=1, max=100_000, help="How many test rows to take.")] = 50,
    attacks: Annotated[
        list[str] | None, Option("--attack", metavar="NAME", help="A name or a TOML table; by default all.")
    ] = None,
    targeted: Annotated[
        bool, Option("--targeted", help="Aim each example at another class, at random.")
    ] = False,
    target: Annotated[str | None, Option(metavar="LABEL", help="Aim every example at this class.")] = None,
    data: Annotated[
        str | None, Option(metavar="PATH", help="Examples, in the place of the run's test rows.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, a folder in RUN_DIR.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    trust_code: TrustCode = False,
) -> None:
    """Measure how easily a trained model is fooled by someone who can only query it."""
    from byzwire.auditing.saved_runs import audit_run
    from byzwire.cli import display

    with display.counter("attempt") as progress:
        text = audit_run(
            folder,
            out,
            progress,
            data=data,
            count=examples,
            radius=radius,
            budget=budget,
            attacks=attacks or None,
            targeted=targeted,
            target=target,
            seed=seed,
            trust_code=trust_code,
        )
    print(text)
