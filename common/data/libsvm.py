"""The reader of LIBSVM files: lines of `label index:value index:value ...`."""

import logging
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

import numpy as np
from scipy.sparse import csr_array

from byzwire.common.data.source import MAX_FEATURES, Source, lines_of, opened
from byzwire.common.errors import InputError
from byzwire.common.numerics import Floats, Indices

_MAX_TITLE_LINES = 5
_BATCH_LINES = 2048

_NUMBER = r"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?+\d++)?+"
_GAP = r"[ \t,;]"
_ROW = re.compile(
    rf"{_GAP}*+({_NUMBER})(?:{_GAP}++qid:\d++)?+((?:{_GAP}++\d++:{_NUMBER})*+){_GAP}*+", re.ASCII | re.I
)
_TO_SPACES = str.maketrans(":,;", "   ")

log = logging.getLogger(__name__)


def recognises(start: bytes) -> bool:
    """Whether a file that starts so has a row with a pair."""
    lines = start.decode(errors="replace").replace('"', " ").splitlines()[:64]
    return any((row := _ROW.fullmatch(line.strip())) and row[2] for line in lines)


def read(path: str) -> Source:
    """The columns are the file's own indices, ascending in each row."""
    with opened(path, text=True) as file:
        rows = _rows(path, file)
        batches = [_numbers(batch) for batch in iter(lambda: list(islice(rows, _BATCH_LINES)), [])]
    if not batches:
        raise InputError(f"{path}: the file holds no rows of data")
    lines, labels, counts, columns, values = (np.concatenate(part) for part in zip(*batches, strict=True))
    del batches
    starts = np.append(0, counts.cumsum()).astype(np.int32 if values.size < 2**31 else np.int64)
    matrix = csr_array((values, columns, starts), (counts.size, columns.max(initial=0) + 1))
    source = Source(path, matrix, labels, lines)
    if (bad := ~np.isfinite(labels)).any():
        raise source.fault(int(bad.argmax()), "the label is too large")
    if (bad := columns > MAX_FEATURES).any():
        raise source.fault_at_entry(int(bad.argmax()), f"an index is above the limit of {MAX_FEATURES:,}")
    matrix.sort_indices()
    if not matrix.has_canonical_format:
        repeated = (np.diff(matrix.indices) == 0) & (np.diff(matrix.tocoo().row) == 0)
        entry = int(repeated.argmax())
        raise source.fault_at_entry(entry, f"index {matrix.indices[entry]} appears twice")
    return source


def _rows(path: str, file: IO[str]) -> Iterator[tuple[int, str, str]]:
    """The number, the label and the pairs of each line that holds a row."""
    titles: list[tuple[int, str]] = []
    started = False
    for number, line in enumerate(lines_of(path, file), 1):
        text = line.partition("#")[0].replace('"', " ").strip()
        if row := _ROW.fullmatch(text):
            if titles and not started:
                log.info("%s: the rows start at line %d; the text above is taken as a title", path, number)
            started = True
            yield number, row[1], row[2]
        elif not text.strip(" \t,;"):
            continue
        elif started or len(titles) == _MAX_TITLE_LINES or not _is_title(text):
            raise InputError(f"{path}, line {number}: {_diagnose(text)}")
        else:
            titles.append((number, text))
    if titles and not started:
        raise InputError(f"{path}, line {titles[0][0]}: {_diagnose(titles[0][1])}")


def _is_title(text: str) -> bool:
    """Words, with nothing that could be a damaged row's label or pair."""
    return not re.search(r"\d:|^\W*\d.*:|^\W*\d+\W*$|\0", text) and bool(re.search(r"[^\W\d_e]", text, re.I))


def _diagnose(text: str) -> str:
    if "\0" in text or "\ufffd" in text:
        return "this is not UTF-8 text; save the file as UTF-8"
    label, *pairs = re.split(rf"{_GAP}+", text.strip(" \t,;"))
    if ":" not in text and pairs:
        return "no index:value pairs; LIBSVM format is like `1 3:0.5 7:2`, and a table needs data.label"
    if not re.fullmatch(_NUMBER, label, re.ASCII | re.I):
        return f"the label {label[:40]!r} is not a finite number; give one, or start a comment with #"
    pair = next((p for p in pairs if not re.fullmatch(rf"(\d+|qid):{_NUMBER}", p, re.ASCII | re.I)), text)
    if ":" not in pair and "," in text:
        return f"{pair[:40]!r} follows a comma; give one label per row, and write decimals with a point"
    return f"{pair[:40]!r} is not index:value, with a whole index and a finite value"


def _numbers(batch: list[tuple[int, str, str]]) -> tuple[Indices, Floats, Indices, Any, Floats]:
    lines, labels, pairs = zip(*batch, strict=True)
    # The leading 0 is there because NumPy does not read blank text as no numbers.
    numbers = np.fromstring(" ".join(chain("0", pairs)).translate(_TO_SPACES), sep=" ")[1:]
    columns = np.minimum(numbers[::2], MAX_FEATURES + 1).astype(np.int32)
    counts = np.array([text.count(":") for text in pairs], np.int64)
    return np.array(lines, np.int64), np.array(labels, float), counts, columns, numbers[1::2].copy()
