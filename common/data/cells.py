"""The numbers in a table's cells, with either decimal mark."""

import re
from collections.abc import Sequence

import numpy as np

from byzwire.common.numerics import Floats

MISSING = {"", "na", "n/a", "nan", "null", "?", "#n/a"}
_TRUTH = {"true": 1.0, "false": 0.0}
_GROUPS = " \u00a0\u202f'"
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GROUPS}]\d{{3}})+)"
    return re.compile(rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?", re.ASCII | re.I)


_NUMBERS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", "," + _GROUPS), ",": str.maketrans(",", ".", "." + _GROUPS)}


class BadCellError(ValueError):
    def __init__(self, place: int, problem: str) -> None:
        super().__init__(problem)
        self.place = place


def _tidy(cell: str) -> str:
    return cell.strip().replace("\u2212", "-").lower()


def is_number(cell: str) -> bool:
    return _tidy(cell) in _TRUTH or any(pattern.fullmatch(_tidy(cell)) for pattern in _NUMBERS.values())


class Numbers:
    """Reads one file's cells. The decimal mark is a point, until the first comma shows what it is."""

    def __init__(self, mark: str | None) -> None:
        self._mark = mark
        self._read_points = False

    def takes_points(self, text: str) -> bool:
        """Whether `text` may be read with decimal points, by a reader that fails on any other comma."""
        self._read_points |= self._mark is None and bool(re.search(r"\d\.\d", text)) and "," not in text
        return self._mark != ","

    def read(self, cells: Sequence[str]) -> Floats:
        text = "\n".join(cells)
        if self._mark is None and "," in text:
            self._mark = "." if self._read_points else _decimal_mark(cells)
        self._read_points |= "." in text
        if "_" not in text and ("." if self._mark == "," else ",") not in text:
            try:
                plain = [cell.replace(",", ".") for cell in cells] if "," in text else cells
                if np.isfinite(values := np.fromiter(map(float, plain), float, len(cells))).all():
                    return values
            except ValueError:
                pass
        return np.array([self._one(place, cell) for place, cell in enumerate(cells)], float)

    def _one(self, place: int, cell: str) -> float:
        text, mark = _tidy(cell), self._mark or "."
        if text in _TRUTH:
            return _TRUTH[text]
        if _NUMBERS[mark].fullmatch(text):
            return float(text.translate(_TO_PLAIN[mark]))
        if text in MISSING:
            raise BadCellError(
                place, f"is {repr(cell.strip()) if text else 'empty'}; fill it in, or drop the row"
            )
        if is_number(cell):
            raise BadCellError(place, f"is {cell!r}, though other cells have {mark!r} as their decimal mark")
        raise BadCellError(
            place, f"is {cell[:40]!r}, not a number; mend it, or list the column in data.ignore"
        )


def _decimal_mark(cells: Sequence[str]) -> str:
    for cell in map(_tidy, cells):
        if len(marks := [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]) == 1:
            return marks[0]
    for place, cell in enumerate(cells):
        if "," in cell and _EITHER.fullmatch(_tidy(cell)):
            raise BadCellError(place, f'is {cell!r}, which reads two ways; set data.decimal to "," or "."')
    return "."
