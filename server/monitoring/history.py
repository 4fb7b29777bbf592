"""What a run writes down at each evaluation: a row of history.csv, and the same for TensorBoard."""

import csv
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from byzwire.common.storage.files import replacing, writing
from byzwire.common.storage.results import HISTORY, REPORTED, TENSORBOARD
from byzwire.server.roster import Member

Row = Mapping[str, float | None]


def reported_columns(members: Iterable[Member]) -> dict[str, float]:
    return {f"{REPORTED}{name}_{one.worker}": value for one in members for name, value in one.figures.items()}


class History:
    def __init__(self, folder: Path, *, tensorboard: bool) -> None:
        self._path, self._folder = folder / HISTORY, folder
        self._wants_board = tensorboard
        self._board: Any = None

    def append(self, row: Row) -> None:
        with writing(self._path), self._path.open("a+", newline="") as file:
            file.seek(0)
            header = next(csv.reader([file.readline()]))
            if not header or row.keys() <= set(header):
                writer = csv.DictWriter(file, header or list(row), lineterminator="\n")
                file.seek(0, os.SEEK_END)
                writer.writerows([row] if header else [dict(zip(row, row, strict=True)), row])
            else:
                self._widen(header, file, row)
        if self._wants_board:
            self._draw(row)

    def _widen(self, header: list[str], lines: Iterable[str], row: Row) -> None:
        """Write it all again, with the new figures' columns last."""
        with replacing(self._path) as draft, draft.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys([*header, *row])), lineterminator="\n")
            writer.writeheader()
            writer.writerows(csv.DictReader(lines, header))
            writer.writerow(row)

    def _draw(self, row: Row) -> None:
        from tensorboard.summary import Writer  # An extra, and slow to import.

        with writing(self._folder / TENSORBOARD):
            self._board = self._board or Writer(str(self._folder / TENSORBOARD))
            for name, value in row.items():
                if name != "round" and value is not None:
                    self._board.add_scalar(_tag(name), value, int(row["round"] or 0))
            self._board.flush()

    def close(self) -> None:
        if self._board:
            self._board.close()


def _tag(column: str) -> str:
    """TensorBoard groups by what comes before a slash."""
    figure, _, worker = column.rpartition("_")
    return f"{figure}/worker_{worker}" if column.startswith(REPORTED) else column
