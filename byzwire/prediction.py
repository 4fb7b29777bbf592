"""`byzwire.load` and `byzwire predict`: a trained model, applied to raw data."""

import csv
import logging
from os import PathLike, fspath
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from byzwire.common.components import user_code
from byzwire.common.components.section import locate
from byzwire.common.config.reading import parse_section
from byzwire.common.config.schema import Settings
from byzwire.common.config.stored import read_settings
from byzwire.common.data import binary, formats, labels
from byzwire.common.data.scaling import finished
from byzwire.common.data.section import DataSection
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError
from byzwire.common.models.saved import SavedModel
from byzwire.common.numerics import Array, Floats
from byzwire.common.storage.results import MODEL
from byzwire.common.storage.spreadsheets import as_text

Data = ArrayLike | str | PathLike[str]

log = logging.getLogger(__name__)


class Predictor:
    """The model of a run's folder. Its methods take a file's path, or unscaled rows."""

    def __init__(self, folder: str | PathLike[str], *, trust_code: bool = False) -> None:
        self.folder = folder = Path(folder)
        if not (folder / MODEL).is_file():
            raise InputError(f"{folder} holds no {MODEL}; give the folder of a run that has ended")
        saved, table = SavedModel.read(str(folder / MODEL)), read_settings(folder)
        # Only what prediction needs, so that the code of a custom rule or attack is neither run nor missed.
        wanted = {key: table.get(key) for key in ("seed", "precision", "data", "model")}
        self.settings = parse_section(Settings, wanted, folder=folder)
        if self.settings.model.code and not trust_code:
            raise InputError(
                f"{folder} builds its model by running {' and '.join(map(repr, self.settings.model.code))}; "
                "if you trust that code, add --trust-code, or in Python trust_code=True"
            )
        if not saved.layout:
            raise InputError(f"{folder}: this model did not train on a data file, so it cannot read one")
        self.layout, self.classes = saved.layout, saved.facts["classes"]
        self.scaling, self._dtype = saved.scaling, np.dtype(self.settings.precision)
        user_code.forget()
        self._classifier = self.settings.model.classifier(saved, self._dtype)

    def read(self, data: Data) -> Source:
        if isinstance(data, str | PathLike):
            section = self.settings.data or DataSection()
            path = locate(fspath(data), Path.cwd())
            return formats.read(path, section, self._dtype, "test", labelled=False)
        rows: Any = data if hasattr(data, "tocsr") else np.asarray(data)
        if self.layout.columns and hasattr(data, "columns"):  # A DataFrame, whose order may be another.
            rows = np.asarray(data[self.layout.columns])  # type: ignore[index]
        source = binary.from_arrays("the rows", rows, None)
        source.require_finite(self._dtype)
        return source

    def scores(self, data: Data | Source) -> Floats:
        """For each row, the log-probability of each class; or for regression, the outputs."""
        source = data if isinstance(data, Source) else self.read(data)
        features = self.layout.features(source, self.scaling, narrow=True)
        scores = self._classifier(finished(features, self.scaling, self._dtype, source.name)).astype(float)
        if not self.classes:
            return scores
        scores = scores[:, : len(self.classes)]
        scores -= scores.max(axis=1, keepdims=True)
        return np.asarray(scores - np.log(np.exp(scores).sum(axis=1, keepdims=True)))

    def predict(self, data: Data) -> Array:
        """For each row, its label as the data writes it."""
        scores = self.scores(data)
        return np.array(self.classes)[scores.argmax(axis=1)] if self.classes else scores.squeeze(axis=1)


def load(folder: str | PathLike[str], *, trust_code: bool = False) -> Predictor:
    """Open a trained model.

    Args:
        folder: That of a run which has ended.
        trust_code: Run the code that the folder names, without which a torch or numpy model is refused.
    """
    return Predictor(folder, trust_code=trust_code)


def write_predictions(predictor: Predictor, path: str, out: IO[str], *, probabilities: bool) -> None:
    """A line per row. With `probabilities` it is a CSV file with a header."""
    source = predictor.read(path)
    scores, writer = predictor.scores(source), csv.writer(out, lineterminator="\n")
    if not predictor.classes:
        writer.writerows(scores.tolist())
        return
    names, chosen = [as_text(labels.text_of(label)) for label in predictor.classes], scores.argmax(axis=1)
    if probabilities:
        writer.writerow(["label", *(f"p({labels.text_of(label)})" for label in predictor.classes)])
        for best, row in zip(chosen, np.exp(scores), strict=True):
            writer.writerow([names[best], *(f"{chance:.6g}" for chance in row)])
    else:
        writer.writerows([names[best]] for best in chosen)
    truth = np.zeros(0) if source.labels is None else labels.places_in(predictor.classes, source.labels)
    if (known := truth >= 0).any():
        log.info("accuracy %.4f on the %d labelled rows", (truth == chosen)[known].mean(), known.sum())
