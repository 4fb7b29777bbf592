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
from byzwire.common.data.features import Features
from byzwire.common.data.scaling import finished
from byzwire.common.data.section import DataSection, Label
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError
from byzwire.common.models.base import Classifier, Model
from byzwire.common.models.custom import OnDevice
from byzwire.common.models.huggingface.settings import HuggingFace
from byzwire.common.models.saved import SavedModel
from byzwire.common.numerics import Array, Floats, cores
from byzwire.common.storage.results import EXPERIMENT, MODEL, PRETRAINED
from byzwire.common.storage.spreadsheets import as_text

Data = ArrayLike | str | PathLike[str]

_BATCH = 256  # For a run whose method has none.

log = logging.getLogger(__name__)


class Predictor:
    """The model of a run's folder. Its methods take a file's path, or unscaled rows."""

    def __init__(self, folder: str | PathLike[str], *, trust_code: bool = False, device: str = "cpu") -> None:
        self.folder = folder = Path(folder)
        if not (folder / MODEL).is_file():
            raise InputError(f"{folder} holds no {MODEL}; give the folder of a run that has saved one")
        saved, table = SavedModel.read(str(folder / MODEL)), read_settings(folder)
        # Only what prediction needs, so that the code of a custom rule or attack is neither run nor missed.
        wanted = {key: table.get(key) for key in ("seed", "precision", "data", "model")}
        self.settings = parse_section(Settings, wanted, folder=folder)
        model, self._dtype = self.settings.model, np.dtype(self.settings.precision)
        if model.code and not trust_code:
            raise InputError(
                f"{folder} builds its model by running {' and '.join(map(repr, model.code))}; "
                "if you trust that code, add --trust-code, or in Python trust_code=True"
            )
        if isinstance(model, OnDevice):  # Wherever it was trained.
            model = model.updated(device=device, autocast=False)
        self.classes: list[Label] = saved.facts.get("classes", [])
        self._classifier = self._open(model, saved, table.get("method", {}).get("batch", _BATCH))

    def _open(self, model: Model, saved: SavedModel, batch: int) -> Classifier:
        if isinstance(model, HuggingFace):
            raise InputError(
                f"{self.folder}: a model of texts or images cannot be audited; byzwire.load opens it"
            )
        if not saved.layout:
            raise InputError(
                f"{self.folder}: this model did not train on a data file, so byzwire cannot feed it; "
                f"load {MODEL} into your own module"
            )
        self.layout, self.scaling = saved.layout, saved.scaling
        user_code.forget()
        return model.classifier(saved, self._dtype, batch)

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

    def _features(self, source: Source) -> Features:
        features = self.layout.features(source, self.scaling, narrow=True)
        return finished(features, self.scaling, self._dtype, source.name)

    def scores(self, data: Data | Source) -> Floats:
        """For each row, the log-probability of each class; or for regression, the outputs."""
        source = data if isinstance(data, Source) else self.read(data)
        scores = self._classifier(self._features(source)).astype(float)
        if not self.classes:
            return scores
        scores = scores[:, : len(self.classes)]
        scores -= scores.max(axis=1, keepdims=True)
        return np.asarray(scores - np.log(np.exp(scores).sum(axis=1, keepdims=True)))

    def predict(self, data: Data | Source) -> Array:
        """For each row, its label as the data writes it."""
        scores = self.scores(data)
        return np.array(self.classes)[scores.argmax(axis=1)] if self.classes else scores.squeeze(axis=1)


class PretrainedPredictor(Predictor):
    """Its rows are texts, pairs of texts or images. A language model's prediction goes on with the text."""

    def _open(self, model: Model, saved: SavedModel, batch: int) -> Classifier:
        assert isinstance(model, HuggingFace)
        model.require_extra()
        from byzwire.common.models.huggingface.applied import Applied

        self._applied = Applied(
            model.updated(threads=cores.available()), self.folder / PRETRAINED, self.classes, batch
        )
        self.classes = [int(c) if isinstance(c, float) and c.is_integer() else c for c in self.classes]
        return self._applied.scores

    def read(self, data: Data) -> Source:
        if not isinstance(data, str | PathLike):
            return self._applied.inputs.given(data)
        path = locate(fspath(data), Path.cwd())
        if not Path(path).exists():
            raise InputError(f"{fspath(data)[:200]}: there is no such file; in Python, give texts as a list")
        return self._applied.inputs.read(path, self.settings.data or DataSection(), labelled=False)

    def _features(self, source: Source) -> Features:
        if not self.classes:
            raise InputError("a language model has no classes to score; `predict` goes on with each text")
        return source.rows

    def predict(self, data: Data | Source) -> Array:
        if self.classes:
            return super().predict(data)
        return np.array(
            self._applied.continuations((data if isinstance(data, Source) else self.read(data)).rows)
        )


def load(folder: str | PathLike[str], *, trust_code: bool = False, device: str = "cpu") -> Predictor:
    """Open a trained model.

    Args:
        folder: That of a run, or its `best`.
        trust_code: Run the code that the folder names, without which a torch or numpy model is refused.
        device: Where a torch or pretrained model computes, such as `cuda`.
    """
    kind = PretrainedPredictor if _is_pretrained(Path(folder)) else Predictor
    return kind(folder, trust_code=trust_code, device=device)


def _is_pretrained(folder: Path) -> bool:
    model = read_settings(folder).get("model", {}) if (folder / EXPERIMENT).is_file() else {}
    return bool(model.get("kind") == "huggingface")


def write_predictions(predictor: Predictor, path: str, out: IO[str], *, probabilities: bool) -> None:
    """A line per row, which for an image starts with its file. With `probabilities` it has a header."""
    source, writer = predictor.read(path), csv.writer(out, lineterminator="\n")
    if not predictor.classes and source.items:
        writer.writerows([as_text(text)] for text in predictor.predict(source).tolist())
        return
    scores = predictor.scores(source)
    if not predictor.classes:
        writer.writerows(scores.tolist())
        return
    names, chosen = [as_text(labels.text_of(label)) for label in predictor.classes], scores.argmax(axis=1)
    files = [[as_text(file)] for file in source.rows] if source.items == "images" else [[]] * len(chosen)
    if probabilities:
        columns = (f"p({labels.text_of(label)})" for label in predictor.classes)
        writer.writerow([*(["file"] if files[0] else []), "label", *columns])
    for file, best, row in zip(files, chosen, scores, strict=True):
        chances = [f"{chance:.6g}" for chance in np.exp(row)] if probabilities else []
        writer.writerow([*file, names[best], *chances])
    truth = np.zeros(0) if source.labels is None else labels.places_in(predictor.classes, source.labels)
    if (known := truth >= 0).any():
        log.info("accuracy %.4f on the %d labelled rows", (truth == chosen)[known].mean(), known.sum())
