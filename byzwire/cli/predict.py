"""`byzwire predict`."""

import sys
from typing import Annotated

from typer import Argument

from byzwire.cli.options import TRUST_CODE, RunDir, flag, option


def predict(
    folder: RunDir,
    data: Annotated[str, Argument(metavar="DATA", help="A data file, with or without labels.")],
    probabilities: bool = flag("--probabilities", "Add each class's, as a CSV file."),
    trust_code: bool = TRUST_CODE,
    device: str = option("cpu", "NAME", "Where a torch or pretrained model computes, such as cuda."),
) -> None:
    """Print a trained model's prediction for each row, in the data's own labels."""
    from byzwire.prediction import load, write_predictions

    write_predictions(
        load(folder, trust_code=trust_code, device=device), data, sys.stdout, probabilities=probabilities
    )
