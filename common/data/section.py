"""The [data] section of an experiment file."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from byzwire.common.components import AnyCase, BadKeyError, FilePath, Section, setting, user_code
from byzwire.common.components.section import locate_setting
from byzwire.common.data.source import MAX_FEATURES, lines_of, opened
from byzwire.common.data.splits import SPLITS, Iid, Split

MAX_CLASSES = 10_000

Label = float | str


def _rank(label: Label) -> tuple[float, str]:
    return (0.0, label.casefold() if len(label) > 1 else label) if isinstance(label, str) else (label, "")


class DataSection(Section):
    train: FilePath | None = setting(
        None, "A file, a folder, `builtin:digits` or a Dataset. None: private data."
    )
    test: FilePath | None = setting(None, "The same, to test on.")
    holdout: float = setting(0.0, "Or else the share of the training rows to test on.", ge=0, lt=1)
    validation: Annotated[int, Field(ge=1)] | Annotated[float, Field(gt=0, lt=1)] | FilePath | None = setting(
        None, "The same as `test`, or a number or a share of the training rows. It picks the best model."
    )
    standardize: Annotated[bool | Literal["auto"], AnyCase] = setting("auto", "Scale the features.")
    split: Annotated[Split, SPLITS.validator] = setting(Iid(), "How the honest workers share the rows.")
    regression: bool = setting(False, "Pass the labels on as numbers, to a model of your own.")
    zero_based: bool | None = setting(None, "Whether LIBSVM indices count from 0; by the files.")

    # For tables.
    label: str | int | None = setting(None, "The label column: its name, or its number from 0.")
    text: str | int | Annotated[list[str | int], Field(min_length=1, max_length=2)] | None = setting(
        None, "The column of a text classifier's texts, or the two of a pair."
    )
    ignore: list[str | int] | None = setting(None, "Columns to leave out, such as an id.")
    decimal: Literal[".", ","] | None = setting(None, "The decimal mark, where the file reads two ways.")

    # What shared data shows, and private data must declare.
    features: int | None = setting(None, "The number of features.", ge=1, le=MAX_FEATURES)
    classes: list[float] | list[str] | int | None = setting(
        None, "The labels; a file with one on each line; or a count n for 0 to n - 1."
    )
    columns: list[str] | None = setting(None, "A table's features, in order.")
    rows: int | None = setting(None, "The rows that a typical worker holds.", ge=1)
    center: float | list[float] | None = setting(None, "What is subtracted from each feature.")
    scale: float | list[float] | None = setting(None, "What each is then divided by.")

    @field_validator("classes", mode="before")
    @classmethod
    def _read_classes(cls, classes: Any, info: ValidationInfo) -> Any:
        if not isinstance(classes, str):
            return classes
        with opened(path := locate_setting(classes, info), text=True) as file:
            names = filter(None, map(str.strip, lines_of(path, file)))
            return list(islice(names, MAX_CLASSES + 1))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.test and self.holdout:
            raise BadKeyError("holdout", "give data.test or data.holdout, not both")
        count = len(self.classes) if isinstance(self.classes, list) else self.classes
        if count is not None and not 2 <= count <= MAX_CLASSES:
            raise BadKeyError("classes", f"give from 2 to {MAX_CLASSES:,} classes, such as [0, 1]")
        if isinstance(self.classes, list) and len(set(self.classes)) != count:
            raise BadKeyError("classes", "a label appears twice")
        for key, path in (("test", self.test), ("validation", self.validation_file)):
            if self.train and path and bool(user_code.split(self.train)) != bool(user_code.split(path)):
                raise BadKeyError(key, "it and data.train must both be files, or both be Datasets")
        others = [Path(path).resolve() for path in (self.train, self.test) if path]
        if self.validation_file and Path(self.validation_file).resolve() in others:
            raise BadKeyError(
                "validation", "it must be neither the test set nor the training set; give a number"
            )
        if isinstance(self.validation, int | float) and not self.train:
            raise BadKeyError("validation", "the server cannot take private rows; give it a file of its own")
        if self.regression and self.classes:
            raise BadKeyError("classes", "regression has no classes; remove one of the two")
        scales = [self.scale] if isinstance(self.scale, float) else self.scale
        if scales and min(scales) <= 0:
            raise BadKeyError("scale", "every scale must be above 0")
        if self.declares_scaling and self.standardize is False:
            raise BadKeyError("standardize", "false contradicts data.center and data.scale; remove one")
        return self

    @property
    def validation_file(self) -> str | None:
        return self.validation if isinstance(self.validation, str) else None

    @property
    def text_columns(self) -> list[str | int]:
        return self.text if isinstance(self.text, list) else [] if self.text is None else [self.text]

    @property
    def declares_scaling(self) -> bool:
        return self.center is not None or self.scale is not None

    @property
    def labels(self) -> list[Label] | None:
        """The declared labels, ascending. A count n is short for 0 to n - 1."""
        if isinstance(self.classes, int):
            return [float(label) for label in range(self.classes)]
        return sorted(self.classes, key=_rank) if self.classes else None
