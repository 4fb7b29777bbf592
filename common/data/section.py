"""The [data] section of an experiment file."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from byzwire.common.components import AnyCase, BadKeyError, FilePath, Section, setting, user_code
from byzwire.common.data.source import MAX_FEATURES
from byzwire.common.data.splits import SPLITS, Iid, Split

MAX_CLASSES = 10_000

Label = float | str


def _rank(label: Label) -> tuple[float, str]:
    return (0.0, label.casefold() if len(label) > 1 else label) if isinstance(label, str) else (label, "")


class DataSection(Section):
    train: FilePath | None = setting(None, "A file, `builtin:digits` or a Dataset. None: private data.")
    test: FilePath | None = setting(None, "A file or a Dataset to test on.")
    holdout: float = setting(0.0, "Or else the share of the training rows to test on.", ge=0, lt=1)
    standardize: Annotated[bool | Literal["auto"], AnyCase] = setting("auto", "Scale the features.")
    split: Annotated[Split, SPLITS.validator] = setting(Iid(), "How the honest workers share the rows.")
    regression: bool = setting(False, "Pass the labels on as numbers, to a model of your own.")
    zero_based: bool | None = setting(None, "Whether LIBSVM indices count from 0; by the files.")

    # For tables.
    label: str | int | None = setting(None, "The label column: its name, or its number from 0.")
    ignore: list[str | int] | None = setting(None, "Columns to leave out, such as an id.")
    decimal: Literal[".", ","] | None = setting(None, "The decimal mark, where the file reads two ways.")

    # What shared data shows, and private data must declare.
    features: int | None = setting(None, "The number of features.", ge=1, le=MAX_FEATURES)
    classes: list[float] | list[str] | int | None = setting(None, "The labels, or a count n for 0 to n - 1.")
    columns: list[str] | None = setting(None, "A table's features, in order.")
    rows: int | None = setting(None, "The rows that a typical worker holds.", ge=1)
    center: float | list[float] | None = setting(None, "What is subtracted from each feature.")
    scale: float | list[float] | None = setting(None, "What each is then divided by.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.test and self.holdout:
            raise BadKeyError("holdout", "give data.test or data.holdout, not both")
        count = len(self.classes) if isinstance(self.classes, list) else self.classes
        if count is not None and not 2 <= count <= MAX_CLASSES:
            raise BadKeyError("classes", f"give from 2 to {MAX_CLASSES:,} classes, such as [0, 1]")
        if isinstance(self.classes, list) and len(set(self.classes)) != count:
            raise BadKeyError("classes", "a label appears twice")
        if self.train and self.test and bool(user_code.split(self.train)) != bool(user_code.split(self.test)):
            raise BadKeyError("test", "it and data.train must both be files, or both be Datasets")
        if self.regression and self.classes:
            raise BadKeyError("classes", "regression has no classes; remove one of the two")
        scales = [self.scale] if isinstance(self.scale, float) else self.scale
        if scales and min(scales) <= 0:
            raise BadKeyError("scale", "every scale must be above 0")
        if self.declares_scaling and self.standardize is False:
            raise BadKeyError("standardize", "false contradicts data.center and data.scale; remove one")
        return self

    @property
    def declares_scaling(self) -> bool:
        return self.center is not None or self.scale is not None

    @property
    def labels(self) -> list[Label] | None:
        """The declared labels, ascending. A count n is short for 0 to n - 1."""
        if isinstance(self.classes, int):
            return [float(label) for label in range(self.classes)]
        return sorted(self.classes, key=_rank) if self.classes else None
