"""Writing a user's text into a CSV file."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from byzwire.common.storage.files import replacing


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running it as a formula. A number stays as it is."""
    is_number = re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell)
    return f"'{cell}" if re.match(r"\s*[-+=@].", cell, re.S) and not is_number else cell


def write_table(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """The first row's keys are the header."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, row in enumerate(rows):
            if number == 0:
                writer.writerow(map(as_text, row))
            writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row.values()])
