"""Which reader a file needs."""

from pathlib import Path

from byzwire.common.arrays import DType
from byzwire.common.data import binary, builtin, libsvm, table
from byzwire.common.data.section import DataSection
from byzwire.common.data.source import OPENERS, Source, opened

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")


def read(
    path: str, section: DataSection, dtype: DType, role: str = "train", *, labelled: bool = True
) -> Source:
    """Its values must be finite in `dtype`. `role` picks a part of a file that holds both."""
    if path.startswith(builtin.PREFIX):
        return builtin.read(path)
    with opened(path, text=False) as file:
        start = file.read(1 << 16)
    suffix = next((s.lower() for s in reversed(Path(path).suffixes) if s.lower() not in OPENERS), "")
    if start.startswith(b"PK\3\4"):
        source = binary.read_npz(path, role)
    elif start[:2] == b"\0\0" and start[2:3] and start[2] in binary.IDX_TYPES:
        source = binary.read_idx(path)
    elif (suffix in _TABLE_SUFFIXES or section.label is not None) and not libsvm.recognises(start):
        source = table.read(path, section, labelled=labelled)
    else:
        source = libsvm.read(path)
    source.require_finite(dtype)
    return source


def companions(path: Path) -> list[Path]:
    """The other files that reading `path` needs."""
    return [labels] if (labels := binary.labels_beside(path)) else []
