"""The [data] section of an experiment file."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from byzwire.common import plugins
from byzwire.common.component import AnyCase, BadKeyError, FilePath, Section
from byzwire.common.data.source import MAX_FEATURES
from byzwire.common.data.splits import SPLITS, Iid, Split

MAX_CLASSES = 10_000

Label = float | str


def _rank(label: Label) -> tuple[float, str]:
    return (0.0, label.casefold() if len(label) > 1 else label) if isinstance(label, str) else (label, "")


class DataSection(Section):
    train: FilePath | None = None
    test: FilePath | None = None
    holdout: float = Field(default=0.0, ge=0, lt=1)
    standardize: Annotated[bool | Literal["auto"], AnyCase] = "auto"
    split: Annotated[Split, SPLITS.validator] = Iid()
    regression: bool | None = None
    zero_based: bool | None = None

    # For tables.
    label: str | int | None = None
    ignore: list[str | int] | None = None
    decimal: Literal[".", ","] | None = None

    # What shared data shows, and private data must declare.
    features: int | None = Field(default=None, ge=1, le=MAX_FEATURES)
    classes: list[float] | list[str] | int | None = None
    columns: list[str] | None = None
    rows: int | None = Field(default=None, ge=1)
    center: float | list[float] | None = None
    scale: float | list[float] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.test and self.holdout:
            raise BadKeyError("holdout", "give data.test or data.holdout, not both")
        count = len(self.classes) if isinstance(self.classes, list) else self.classes
        if count is not None and not 2 <= count <= MAX_CLASSES:
            raise BadKeyError("classes", f"give from 2 to {MAX_CLASSES:,} classes, such as [0, 1]")
        if isinstance(self.classes, list) and len(set(self.classes)) != count:
            raise BadKeyError("classes", "a label appears twice")
        if self.train and self.test and bool(plugins.split(self.train)) != bool(plugins.split(self.test)):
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
