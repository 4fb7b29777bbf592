"""The readers of texts: tables and JSON Lines with a text in each row, and plain files."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from byzwire.common.data import table
from byzwire.common.data.labels import labels_from
from byzwire.common.data.section import DataSection
from byzwire.common.data.source import MAX_LINE_CHARS, Source, files_in, opened, suffix_of
from byzwire.common.errors import InputError

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DOCUMENT_SUFFIXES = (".txt", ".text", ".md", ".rst", *_JSON_SUFFIXES, *table.SUFFIXES)
_TEXT_NAMES = ("text", "sentence")
_LABEL_NAMES = ("label", "labels", "class", "target")

Row = tuple[int, list[Any]]  # The number of its line, and its values.


def read(path: str, section: DataSection, *, labelled: bool = True) -> Source:
    """Each row is a text, or a pair of them. Unless it is `labelled`, a plain file has one on each line."""
    content, suffix = _content(path), suffix_of(path)
    names: list[str] | None
    if suffix in _JSON_SUFFIXES:
        names, rows = _json_rows(path, content)
    elif suffix in table.SUFFIXES or labelled:
        names, rows = _table_rows(path, content, section)
    else:
        names, rows = None, [(n, [line]) for n, line in enumerate(content.split("\n"), 1) if line.strip()]
        section = DataSection(text=0)
    if not rows:
        raise InputError(f"{path}: the file holds no rows of data")
    text, label = _columns(path, names, len(rows[0][1]), section, labelled)
    if lacking := next((line for line, row in rows if any(row[column] is None for column in text)), None):
        raise InputError(f"{path}, line {lacking}: it has no text; fill it in, or drop the row")
    texts = np.array([[_cell(path, line, row[column]) for column in text] for line, row in rows], object)
    if not all(any(map(str.strip, column)) for column in texts.T):
        raise InputError(f"data.text: that column of {path} is empty in every row")
    cells = None if label is None else [_cell(path, line, row[label]).strip() for line, row in rows]
    labels = None if cells is None else labels_from(cells, section.labels)
    return Source(path, texts, labels, np.array([line for line, _ in rows]), items="texts")


def documents(path: str, section: DataSection) -> Iterator[str]:
    """Each plain file, and each text of a table, from a file or a whole folder."""
    files = [Path(path)]
    if Path(path).is_dir():
        files = [file for file in files_in(Path(path)) if suffix_of(file) in _DOCUMENT_SUFFIXES]
        if not files:
            raise InputError(f"{path}: the folder has no file that ends in {', '.join(_DOCUMENT_SUFFIXES)}")
    for file in map(str, files):
        if suffix_of(file) in (*_JSON_SUFFIXES, *table.SUFFIXES):
            yield from ("\n".join(row) for row in read(file, section, labelled=False).rows)
        else:
            yield _content(file)


def _content(path: str) -> str:
    try:
        with opened(path, text=False) as file:
            content = io.TextIOWrapper(file, "utf-8-sig").read()
    except UnicodeDecodeError:
        content = "\0"
    if "\0" in content[:4096]:
        raise InputError(f"{path}: this is not UTF-8 text; save the file as UTF-8")
    return content


def _cell(path: str, line: int, value: Any) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"{path}, line {line}: a text or a label is one value, not {str(value)[:40]}")
    return "" if value is None else str(value)


def _json_rows(path: str, content: str) -> tuple[list[str], list[Row]]:
    """One object on each line, or one array of them."""
    is_array, objects = content.lstrip().startswith("["), list[tuple[int, Any]]()
    for line, text in enumerate([content] if is_array else content.split("\n"), 1):
        try:
            if text.strip():
                objects += enumerate(json.loads(text), 1) if is_array else [(line, json.loads(text))]
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise InputError(f"{path}, line {line}: not JSON: {getattr(error, 'msg', error)}") from None
    rows = []
    for line, one in objects:
        if not isinstance(one, dict):
            raise InputError(f'{path}, line {line}: a row reads like {{"text": "...", "label": "..."}}')
        rows.append((line, {table.column_key(name): value for name, value in one.items()}))
    names = list({name: None for _, row in rows[: table.HEAD_LINES] for name in row})
    return names, [(line, [row.get(name) for name in names]) for line, row in rows]


@contextmanager
def _long_cells() -> Iterator[None]:
    limit = csv.field_size_limit(MAX_LINE_CHARS)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _table_rows(path: str, content: str, section: DataSection) -> tuple[list[str] | None, list[Row]]:
    with _long_cells():
        separator, header_line = _find_header(content, section)
        records = _records(path, content, separator)
    records = [record for record in records if record[0] >= header_line]
    if not records:
        return None, []
    first = records[0][1]
    # Where the columns are given by number, a header shows by a label that no other row has.
    label = section.label if isinstance(section.label, int) else len(first)
    if (is_numbered := -len(first) <= label < len(first)) and not header_line:
        labels = [cells[label] for _, cells in records if len(cells) == len(first)]
        header_line = labels.count(labels[0]) == 1 < len(labels) - len(set(labels))
    names = first if header_line or not is_numbered else None
    rows = [(line, cells) for line, cells in records if cells != names]
    if len(first) == 1:
        return names, [(line, [separator.join(cells)]) for line, cells in rows]
    width = max(column for column, cell in enumerate(first) if cell.strip() or not names) + 1
    for line, cells in rows:
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells instead of {width}; "
                f"put a text that holds {separator!r} in double quotes"
            )
    return names and names[:width], [(line, cells[:width]) for line, cells in rows]


def _find_header(content: str, section: DataSection) -> tuple[str, int]:
    """The separator and the line that show the expected names, or 0 for the line if none does."""
    start = list(islice(io.StringIO(content), table.HEAD_LINES))
    given = [name for name in (*section.text_columns, section.label) if isinstance(name, str)]
    expected = {*map(table.column_key, given), *_TEXT_NAMES, *_LABEL_NAMES}
    candidates = []
    for separator in table.SEPARATORS:
        widest = 0
        for number, line in enumerate(start, 1):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names, width = len(expected & {*map(table.column_key, cells)}), sum(map(bool, cells))
            if names > 1 or (names and width > widest):  # One such name may also be a row's label.
                candidates.append((names, width > 1, -number, separator))
            widest = max(widest, width)
    if not candidates:
        return table.separator_of(start), 0
    _, is_wide, number, separator = max(candidates)
    return separator if is_wide else ",", -number


def _records(path: str, content: str, separator: str) -> list[Row]:
    """A file with tabs may quote nothing. It is taken so if that alone makes a whole row of each line."""
    quoted, bad_line = _split(content, separator, csv.QUOTE_MINIMAL)
    if separator == "\t" and '"' in content:
        plain = _split(content, separator, csv.QUOTE_NONE)[0]
        if bad_line or (len(plain) > len(quoted) and len({len(cells) for _, cells in plain}) == 1):
            return plain
    if bad_line:
        raise InputError(f'{path}, line {bad_line}: a quote is not closed; within a text, write each " as ""')
    return quoted


def _split(content: str, separator: str, quoting: Any) -> tuple[list[Row], int | None]:
    """The rows, as far as the line on which the quotes go wrong, if there is one."""
    reader = csv.reader(
        io.StringIO(content), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    records: list[Row] = []
    try:
        records.extend((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error:
        return records, records[-1][0] + 1 if records else 1
    return records, None


def _columns(
    path: str, names: Sequence[str] | None, width: int, section: DataSection, labelled: bool
) -> tuple[list[int], int | None]:
    """Those of the text and of the label. Of just two columns, one is known by the other."""
    keys = [table.column_key(name) for name in names] if names else []
    free = [column for column in range(width) if not names or keys[column]]
    listed = ", ".join(repr(names[column][:30]) for column in free[:12]) if names else "not named"

    def place(name: str | int) -> int | None:
        if isinstance(name, int):
            return free[name] if -len(free) <= name < len(free) else None
        return keys.index(table.column_key(name)) if keys.count(table.column_key(name)) == 1 else None

    def first_of(wanted: Sequence[str | int]) -> int | None:
        return next((column for column in map(place, wanted) if column is not None), None)

    label = first_of(_LABEL_NAMES if section.label is None else [section.label])
    found = [place(name) for name in section.text_columns] or [first_of(_TEXT_NAMES)]
    if not section.text_columns and found == [None] and len(rest := [c for c in free if c != label]) == 1:
        found = [rest[0]]
    if len(text := [column for column in found if column is not None]) < len(found):
        mend = "with no header, give data.text and data.label as numbers from 0"
        raise InputError(f"data.text: say which column of {path} holds the text; they are {listed} ({mend})")
    if section.label is None and label is None and len(rest := [c for c in free if c not in text]) == 1:
        label = rest[0]
    if label in text or (label is None and labelled):
        if labelled:
            raise InputError(f"data.label: say which column of {path} holds the labels; they are {listed}")
        return text, None
    return text, label
