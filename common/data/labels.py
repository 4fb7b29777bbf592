"""From the labels in a file to classes, counted from 0."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from byzwire.common.data.cells import MISSING
from byzwire.common.data.section import MAX_CLASSES, Label
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError
from byzwire.common.numerics import Array, Indices

_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14})(\.\d*)?", re.ASCII)  # A code such as 007 is a name.


def text_of(label: Label) -> str:
    return label if isinstance(label, str) else repr(float(label)).removesuffix(".0")


def key_of(label: Label) -> str:
    """Yes, YES and "yes." are one class, but the letters A and a are two."""
    text = unicodedata.normalize("NFKC", text_of(label + 0 if isinstance(label, float) else label))
    text = " ".join(text.split()).removesuffix(".") or text
    return text if len(text) == 1 else text.casefold()


def labels_from(cells: Sequence[str], declared: Sequence[Label] | None) -> Array:
    """Numbers if all are numbers, and otherwise texts. One that is missing is NaN, or empty."""
    declared, distinct = declared or (), set(cells)
    missing = {cell for cell in distinct if cell.lower() in MISSING and cell not in declared}
    are_numbers = all(_PLAIN_NUMBER.fullmatch(cell) for cell in distinct - missing)
    if are_numbers:  # But 1.1 beside 1.10 are codes.
        fractions = [float(cell) for cell in distinct - missing if float(cell) % 1]
        are_numbers = len(fractions) == len(set(fractions))
    if are_numbers and not any(isinstance(label, str) for label in declared):
        return np.array([np.nan if cell in missing else float(cell) for cell in cells])
    return np.array(["" if cell in missing else cell for cell in cells], np.dtypes.StringDType())


def labels_of(source: Source) -> Array:
    """The source's labels, none of which may be missing."""
    if source.labels is None:
        raise InputError(
            f"{source.name}: it has no labels; an .npz file holds them as y, and an IDX file of images needs "
            "its file of labels beside it"
        )
    labels = source.labels
    if (missing := ~np.isfinite(labels) if labels.dtype.kind == "f" else labels == "").any():
        raise source.fault(
            int(missing.argmax()), "the label is empty, NaN or too large; fill it in, or drop the row"
        )
    return labels


def classes_of(source: Source) -> list[Label]:
    labels = labels_of(source)
    if labels.dtype.kind == "f":
        classes: list[Label] = np.unique(labels).tolist()
        if len(classes) > 2 and (fractional := labels % 1 != 0).any():
            row = int(fractional.argmax())
            raise source.fault(
                row,
                f"the label {labels[row]:g} is not a whole number, and there are {len(classes)} different "
                "labels: this is regression data, and the model is a classifier (a numpy or torch model can "
                "take data.regression = true)",
            )
    else:
        spellings = {key_of(text): text for text, _ in reversed(Counter(labels.tolist()).most_common())}
        if any("\ufffd" in key for key in spellings):
            raise InputError(f"{source.name}: its labels are not UTF-8 text; save the file as UTF-8")
        classes = [spellings[key] for key in sorted(spellings)]
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{source.name}: a classifier needs from 2 to {MAX_CLASSES:,} different labels, "
            f"and the file has {len(classes):,}"
            + (f": every row is of class {text_of(classes[0])}" if len(classes) == 1 else "")
        )
    return classes


def places_in(classes: Sequence[Label], labels: Array) -> Indices:
    """The class of each label, or -1."""
    places = {key_of(label): place for place, label in enumerate(classes)}
    distinct, inverse = np.unique(labels, return_inverse=True)
    return np.array([places.get(key_of(label), -1) for label in distinct.tolist()])[inverse]


def encode(source: Source, classes: Sequence[Label]) -> Indices:
    labels = labels_of(source)
    if (unknown := (places := places_in(classes, labels)) < 0).any():
        row = int(unknown.argmax())
        known = ", ".join(map(text_of, classes[:12])) + (", ..." if len(classes) > 12 else "")
        raise source.fault(row, f"the label {text_of(labels[row])[:40]} is not among the classes {known}")
    return places
