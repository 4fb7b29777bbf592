"""The reader of CSV and TSV files: a header, a label column, and numbers or categories."""

import csv
import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice

import numpy as np

from byzwire.common.components.section import choices
from byzwire.common.data.cells import MISSING, BadCellError, Numbers, is_number
from byzwire.common.data.labels import key_of
from byzwire.common.data.section import DataSection
from byzwire.common.data.source import Source, lines_of, opened
from byzwire.common.errors import InputError
from byzwire.common.memory import require_memory
from byzwire.common.numerics import Array, Floats

Record = tuple[int, list[str]]  # The number of its line, and its cells.
Block = tuple[Sequence[int], Floats, Sequence[Iterable[str]]]  # Rows' lines, numbers and columns of text.

SUFFIXES = (".csv", ".tsv", ".tab")
SEPARATORS = "\t;,|"
HEAD_LINES = 64
_BATCH_CELLS = 1 << 18
_MAX_CATEGORIES = 1000
_LABEL_NAMES = ("label", "class", "target", "y")

log = logging.getLogger(__name__)


def read(path: str, section: DataSection, *, labelled: bool = True) -> Source:
    """With `section.columns`, just those columns are read, in that order."""
    with opened(path, text=True) as file:
        lines = lines_of(path, file)
        start = list(islice(lines, HEAD_LINES))
        if any("\0" in line for line in start):
            raise InputError(f"{path}: this is not UTF-8 text; save the file as UTF-8")
        try:
            separator, lines = separator_of(start), chain(start, lines)
            head = list(islice(_records(lines, separator), HEAD_LINES))
            header, first = _header(path, head, section.label)
            table = _Columns(path, header, head[first:], section, labelled)
            return table.read(lines, separator)
        except csv.Error as error:
            raise InputError(f"{path}: not a table ({error}); look for a quote that is not closed") from None


def column_key(name: object) -> str:
    return " ".join(str(name).replace("_", " ").lstrip("# ").split()).casefold()


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _records(lines: Iterable[str], separator: str, before: int = 0) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((before + reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))


def separator_of(lines: list[str]) -> str:
    """The one that cuts most lines into the same number of cells. A comma may also be a decimal mark."""

    def agreement(separator: str) -> int:
        widths = Counter(len(cells) for _, cells in _records(lines, separator) if len(cells) > 1)
        return max(widths.values(), default=0)

    return max(SEPARATORS, key=agreement)


def _header(path: str, head: list[Record], label: str | int | None) -> tuple[list[str] | None, int]:
    """The header's cells, if there is one, and the place in `head` of the first row."""
    rows = [cells for _, cells in head]
    late = rows[len(rows) // 2 :]
    numeric = {column for cells in late for column, cell in enumerate(cells) if is_number(cell)}
    if not numeric:
        raise InputError(f"{path}: no rows of numbers, separated by commas, semicolons or tabs")
    usual = Counter(map(_filled, late)).most_common(1)[0][0]
    wanted = {column_key(label)} if isinstance(label, str) else set(_LABEL_NAMES)
    header = None
    for place, cells in enumerate(rows):
        if 2 * _filled(cells) <= usual and not is_number(cells[0]):
            continue  # A title.
        later = {
            column_key(cell)
            for row in rows[place + 1 :]
            if row != cells
            for cell in row
            if not is_number(cell)
        }
        names_label = any(column_key(cell) in wanted - later for cell in cells if not is_number(cell))
        counts_up = len(cells) > 3 and cells == [*map(str, range(len(cells)))]  # As pandas writes.
        if names_label or (counts_up and not header):
            return cells, place + 1
        if 2 * sum(is_number(cell) for n, cell in enumerate(cells) if n in numeric) >= len(numeric):
            return header, place
        if header and any(map(is_number, cells)):
            return header, place  # A damaged row, which must not pass for the header.
        header = cells
    return header, len(rows)


class _Columns:
    """Which column is what."""

    def __init__(
        self, path: str, header: list[str] | None, head: list[Record], section: DataSection, labelled: bool
    ) -> None:
        if not head:
            raise InputError(f"{path}: the file holds no rows of data")
        self._path, self._section, self._header, self._head = path, section, header, head
        self._numbers = Numbers(section.decimal)
        self._names = [name.strip().lstrip("# ") for name in header] if header else None
        self._width = len(header) if header else max(len(cells) for _, cells in head)
        self._places: dict[str, list[int]] = {}
        for column, name in enumerate(self._names or ()):
            self._places.setdefault(column_key(name), []).append(column)
        self._label = self._find_label(labelled)
        if section.columns and (self._names or "=" in "".join(section.columns)):
            wanted = [self._source_of(name) for name in section.columns]
            self._numeric = [column for column, value in wanted if value is None]
            self._texts = list(dict.fromkeys(column for column, value in wanted if value is not None))
            self._wanted: list[tuple[int, str | None]] | None = wanted
            return
        ignored = {self._label, *(self._find(name, "data.ignore") for name in section.ignore or ())}
        features = [column for column in self._used() if column not in ignored]
        self._wanted = None
        self._texts = [column for column in features if self._names and self._is_text(column)]
        self._numeric = sorted(set(features).difference(self._texts))
        for column in features if self._names else ():
            self._find(self._name(column), "the header")

    def _source_of(self, feature: str) -> tuple[int, str | None]:
        """A feature is a column of numbers, or else an indicator, written column=text."""
        name, equals, value = feature.partition("=")
        while equals and column_key(name) not in self._places and "=" in value:
            more, _, value = value.partition("=")
            name += f"={more}"
        if not equals or column_key(feature) in self._places:
            return self._find(feature, "data.columns"), None
        return self._find(name, "data.columns"), key_of(value)

    def _is_text(self, column: int) -> bool:
        cells = self._cells(column)
        return not any(map(is_number, cells)) and any(cell.lower() not in MISSING for cell in cells)

    def _name(self, column: int) -> str:
        return self._names[column] if self._names else str(column)

    def _cells(self, column: int) -> list[str]:
        return [cells[column].strip() for _, cells in self._head if column < len(cells)]

    def _used(self) -> list[int]:
        """A column with no name is a table's index, or its margin."""
        return [c for c in range(self._width) if (self._names[c] if self._names else any(self._cells(c)))]

    def _find(self, name: str | int, key: str) -> int:
        if isinstance(name, int):
            if not -len(self._used()) <= name < len(self._used()):
                raise InputError(f"{key}: {self._path} has only {len(self._used())} columns, counted from 0")
            return self._used()[name]
        if not self._names:
            raise InputError(f"{key}: {self._path} has no header; give the column's number, counted from 0")
        found = self._places.get(column_key(name), [])
        found = found if len(found) < 2 else [column for column in found if self._names[column] == name]
        if len(found) != 1:
            mend = (
                "rename all but one" if column_key(name) in self._places else choices(name, self._names[:40])
            )
            raise InputError(f"{key}: {self._path} needs one column called {name!r}; {mend}")
        return found[0]

    def _find_label(self, labelled: bool) -> int | None:
        label, names, known = self._section.label, self._names or [], self._section.columns
        if not labelled and names and isinstance(label, str):
            return self._find(label, "data.label") if column_key(label) in self._places else None
        width = len({name.partition("=")[0] for name in known}) if known else self._section.features or 0
        if not labelled and len(self._used()) <= width:
            return None
        if label is not None:
            return self._find(label, "data.label")
        ignored = {self._find(name, "data.ignore") for name in self._section.ignore or ()}
        taken = {name.partition("=")[0] for name in known or ()}
        free = [c for c in self._used() if c not in ignored and not (names and names[c] in taken)]
        named = [column for column in free if names and column_key(names[column]) in _LABEL_NAMES]
        named = [column for column in named if column_key(names[column]) != "y"] or named
        texts = [column for column in free if self._is_text(column)]
        if (
            len(found := {*named, *texts} if not named or column_key(names[named[0]]) == "y" else {*named})
            == 1
        ):
            return found.pop()
        if not labelled:
            return None
        last = f'"{names[free[-1]]}"' if names and free else "-1"
        raise InputError(f"data.label: say which column of {self._path} holds the labels; the last is {last}")

    def _blocks(self, records: Iterable[Record]) -> Iterator[Block]:
        rows = (record for record in records if record[1] != self._header)
        needed = max([0, *self._worded, *self._numeric]) + 1
        while batch := list(islice(rows, max(1, _BATCH_CELLS // self._width))):
            for line, cells in batch:
                if len(cells) < needed or any(map(str.strip, cells[self._width :])):
                    raise InputError(
                        f"{self._path}, line {line}: {len(cells)} cells instead of {self._width}"
                    )
            lines = [line for line, _ in batch]
            flat = [cells[column] for _, cells in batch for column in self._numeric]
            numbers = self._read_cells(flat, lines, self._numeric).reshape(len(batch), len(self._numeric))
            yield lines, numbers, [[cells[column] for _, cells in batch] for column in self._worded]

    def _later_blocks(self, lines: Iterator[str], separator: str) -> Iterator[Block]:
        """NumPy reads plain rows much faster. From the first batch that is not, `_blocks` takes over."""
        before, numeric = self._head[-1][0], set(self._numeric)
        kinds = np.dtype(
            [(str(column), float if column in numeric else object) for column in range(self._width)]
        )
        while batch := list(islice(lines, max(1, _BATCH_CELLS // self._width))):
            try:
                if not (numeric and batch[0].strip() and self._numbers.takes_points("".join(batch))):
                    break
                rows = np.loadtxt(batch, kinds, comments=None, delimiter=separator, ndmin=1)
            except ValueError:
                break
            numbers = np.column_stack([rows[str(column)] for column in self._numeric])
            if len(rows) < len(batch) or not np.isfinite(numbers).all() or any('"' in line for line in batch):
                break
            words = [rows[str(column)] for column in self._worded]
            yield range(before + 1, before + 1 + len(rows)), numbers, words
            before += len(rows)
        yield from self._blocks(_records(chain(batch, lines), separator, before))

    @property
    def _worded(self) -> list[int]:
        return [column for column in (self._label, *self._texts) if column is not None]

    def read(self, later: Iterator[str], separator: str) -> Source:
        blocks, lines, texts = [], list[int](), {column: list[str]() for column in self._worded}
        for places, numbers, words in chain(self._blocks(self._head), self._later_blocks(later, separator)):
            blocks.append(numbers)
            lines += places
            for column, cells in zip(self._worded, words, strict=True):
                texts[column] += [sys.intern(cell.strip()) for cell in cells]
        labels = None if self._label is None else self._read_labels(texts[self._label], lines, self._label)
        features, rows = self._with_indicators(np.concatenate(blocks), texts)
        names = [self._name(column) + ("" if value is None else f"={value}") for column, value in features]
        columns = names if self._names else None
        return Source(self._path, rows, labels, np.array(lines), (len(names),), columns)

    def _with_indicators(
        self, numbers: Floats, texts: dict[int, list[str]]
    ) -> tuple[list[tuple[int, str | None]], Floats]:
        """Each text of a column becomes a feature that is 1 in the rows that hold it."""
        keys = {column: np.array([*map(cache(key_of), texts[column])], object) for column in self._texts}
        features = self._wanted or [
            *((column, None) for column in self._numeric),
            *((column, value) for column in self._texts for value in self._categories(column, keys[column])),
        ]
        if not features:
            raise InputError(f"{self._path}: no column is left for the features")
        if len(features) == len(self._numeric):
            return features, numbers
        require_memory(
            16 * len(numbers) * len(features), f"{self._path}, with a feature for each of its texts,"
        )
        numeric = iter(numbers.T)
        columns = [next(numeric) if value is None else keys[c] == value for c, value in features]
        return features, np.column_stack(columns).astype(float, order="C")

    def _categories(self, column: int, keys: Array) -> list[str]:
        values = sorted(set(keys) - {""})
        if len(values) > min(_MAX_CATEGORIES, max(20, keys.size // 2)):
            raise InputError(
                f"{self._path}: {self._title(column)} holds {len(values):,} different texts, such as "
                f"{values[0][:40]!r}; make them plain numbers, or list the column in data.ignore"
            )
        return values if len(set(keys)) > 1 else []

    def _title(self, column: int) -> str:
        return f"column {self._names[column]!r}" if self._names else f"column {column}"

    def _read_cells(self, cells: list[str], lines: list[int], columns: Sequence[int]) -> Floats:
        try:
            return self._numbers.read(cells)
        except BadCellError as error:
            row, place = divmod(error.place, len(columns))
            raise InputError(
                f"{self._path}, line {lines[row]}: {self._title(columns[place])} {error}"
            ) from None

    def _read_labels(self, cells: list[str], lines: list[int], column: int) -> Array:
        if self._section.label is None:
            log.info("%s: the labels are taken from %s", self._path, self._title(column))
        distinct, declared = set(cells), self._section.labels or []
        missing = {cell for cell in distinct if cell.lower() in MISSING and cell not in declared}
        texts = {cell for cell in distinct - missing if not is_number(cell) or cell.isalpha()}
        if any(isinstance(label, str) for label in declared) or (texts and not self._section.regression):
            return np.array(["" if cell in missing else cell for cell in cells], np.dtypes.StringDType())
        numbers = self._read_cells(["0" if cell in missing else cell for cell in cells], lines, [column])
        return np.where([cell in missing for cell in cells], np.nan, numbers)
