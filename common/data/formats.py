"""Which reader a file needs."""

from pathlib import Path

from byzwire.common.data import binary, builtin, libsvm, table
from byzwire.common.data.section import DataSection
from byzwire.common.data.source import Source, opened, suffix_of
from byzwire.common.numerics import DType

_kept: dict[tuple[object, ...], Source] | None = None


def keep_sources() -> None:
    """From now on, do not read the last two files again. It is for a process that runs many experiments."""
    global _kept
    _kept = _kept or {}


def read(
    path: str, section: DataSection, dtype: DType, role: str = "train", *, labelled: bool = True
) -> Source:
    """Its values must be finite in `dtype`. `role` picks a part of a file that holds both."""
    if path.startswith(builtin.PREFIX):
        return builtin.read(path)
    if _kept is None or not Path(path).is_file():
        return _read(path, section, dtype, role, labelled)
    status, reading = Path(path).stat(), section.model_dump_json(exclude={"split", "holdout", "validation"})
    if (key := (path, status.st_size, status.st_mtime_ns, reading, dtype, role, labelled)) not in _kept:
        for old in list(_kept)[:-1]:
            del _kept[old]
        _kept[key] = _read(path, section, dtype, role, labelled)
    return _kept[key]


def _read(path: str, section: DataSection, dtype: DType, role: str, labelled: bool) -> Source:
    with opened(path, text=False) as file:
        start = file.read(1 << 16)
    if start.startswith(b"PK\3\4"):
        source = binary.read_npz(path, role)
    elif start[:2] == b"\0\0" and start[2:3] and start[2] in binary.IDX_TYPES:
        source = binary.read_idx(path)
    elif (suffix_of(path) in table.SUFFIXES or section.label is not None) and not libsvm.recognises(start):
        source = table.read(path, section, labelled=labelled)
    else:
        source = libsvm.read(path)
    source.require_finite(dtype)
    return source


def companions(path: Path) -> list[Path]:
    """The other files that reading `path` needs."""
    return [labels] if (labels := binary.labels_beside(path)) else []
