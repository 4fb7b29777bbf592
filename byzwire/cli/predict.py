"""`byzwire predict`."""

import sys
from typing import Annotated

from typer import Argument

from byzwire.cli.options import TRUST_CODE, RunDir, flag


def predict(
    folder: RunDir,
    data: Annotated[str, Argument(metavar="DATA", help="A data file, with or without labels.")],
    probabilities: bool = flag("--probabilities", "Add each class's, as a CSV file."),
    trust_code: bool = TRUST_CODE,
) -> None:
    """Print a trained model's prediction for each row, in the data's own labels."""
    from byzwire.prediction import Predictor, write_predictions

    write_predictions(Predictor(folder, trust_code=trust_code), data, sys.stdout, probabilities=probabilities)
