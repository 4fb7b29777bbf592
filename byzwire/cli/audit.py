"""`byzwire audit`."""

from pathlib import Path

from byzwire.cli.options import TRUST_CODE, RunDir, flag, option


def audit(
    folder: RunDir,
    radius: float = option(0.1, "NUMBER", "The most by which a feature may change, as a share of its range."),
    budget: int = option(10_000, "N", "Queries for each attack on each example.", min=1),
    examples: int = option(50, "N", "How many test rows to take.", min=1, max=100_000),
    attacks: list[str] = option([], "NAME", "A name or a TOML table; by default all.", "--attack"),
    targeted: bool = flag("--targeted", "Aim each example at another class, at random."),
    target: str | None = option(None, "LABEL", "Aim every example at this class."),
    data: str | None = option(None, "PATH", "Examples, in the place of the run's test rows."),
    out: Path | None = option(None, "DIR", "By default, a folder in RUN_DIR."),
    seed: int = option(0, "N", "Drives every draw.", min=0),
    trust_code: bool = TRUST_CODE,
) -> None:
    """Measure how easily a trained model is fooled by someone who can only query it."""
    from byzwire.auditing.saved_runs import Request, audit_run
    from byzwire.cli import display
    from byzwire.prediction import Predictor

    request = Request(radius, budget, examples, attacks, targeted, target, data, seed)
    with display.counter("attempt") as progress:
        text = audit_run(Predictor(folder, trust_code=trust_code), request, out, progress)
    print(text)
