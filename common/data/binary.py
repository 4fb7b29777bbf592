"""The readers of arrays: NumPy's .npz, and IDX, the format of MNIST."""

import math
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array

from byzwire.common.data.features import Features
from byzwire.common.data.source import MAX_FEATURES, OPENERS, Source, opened
from byzwire.common.errors import InputError
from byzwire.common.memory import require_memory
from byzwire.common.numerics import Array

IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_FEATURE_KEYS = ("x", "features", "images", "inputs", "data", "arr_0")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
_SPELLINGS = ("{key}_{role}", "{role}_{key}", "{key}")


def read_npz(path: str, role: str) -> Source:
    """One file may hold both roles, as in x_train and x_test."""
    with opened(path, text=False) as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                require_memory(sum(entry.file_size for entry in archive.zip.infolist()), path)
                names = {name.lower(): name for name in archive.files}

                def find(keys: tuple[str, ...]) -> Any:
                    spellings = (f.format(key=key, role=role) for f in _SPELLINGS for key in keys)
                    return next((archive[names[name]] for name in spellings if name in names), None)

                rows = _sparse(archive) if "indptr" in names else find(_FEATURE_KEYS)
                labels = find(_LABEL_KEYS)
        except InputError:
            raise
        except (ValueError, KeyError, MemoryError) as error:
            raise InputError(f"{path}: not plain arrays of numbers or text: {error}") from None
    if rows is None:
        raise InputError(
            f"{path}: it holds {', '.join(names.values())}; save the features as x, and the labels as y"
        )
    return from_arrays(path, rows, labels)


def _sparse(archive: Mapping[str, Array]) -> Any:
    kind = csc_array if "format" in archive and b"csc" in archive["format"].astype("S") else csr_array
    matrix = kind((archive["data"], archive["indices"], archive["indptr"]), tuple(archive["shape"]))
    matrix.check_format()  # The kernels check no bounds.
    return matrix


def from_arrays(name: str, array: Any, labels: Array | None) -> Source:
    """`array` is dense, with a row per example along its first axis, or is a SciPy sparse matrix."""
    shape = tuple(array.shape[1:]) or (1,)
    is_numeric, has_rows = array.dtype.kind in "fiub", array.ndim and array.shape[0]
    if not (is_numeric and has_rows and 0 < math.prod(shape) <= MAX_FEATURES):
        raise InputError(f"{name}: rows need 1 to {MAX_FEATURES:,} numbers, not {array.dtype} {array.shape}")
    if isinstance(array, np.ndarray):
        rows: Features = np.ascontiguousarray(array.reshape(len(array), -1))
    else:
        rows = csr_array(array, dtype=float, copy=True)
        rows.sum_duplicates()
    if labels is not None:
        one_each = labels.size == rows.shape[0] and labels.shape[:1] == (labels.size,)
        if not one_each or labels.dtype.kind not in "fiubUS":
            raise InputError(
                f"{name}: {rows.shape[0]} rows have labels of shape {labels.shape}; give one each"
            )
        labels = labels.reshape(-1)
        labels = np.strings.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels
        labels = labels if labels.dtype.kind == "U" else labels.astype(float)
    return Source(name, rows, labels, shape=shape)


def labels_beside(path: Path) -> Path | None:
    """The labels of train-images-idx3-ubyte are in train-labels-idx1-ubyte, compressed or not."""
    stem = path.stem if path.suffix.lower() in OPENERS else path.name
    name = re.sub(r"idx\d", "idx1", stem.replace("images", "labels"))
    found = (path.with_name(name + suffix) for suffix in ("", *OPENERS) if name != stem)
    return next((sibling for sibling in found if sibling.is_file()), None)


def read_idx(path: str) -> Source:
    rows, sibling = _idx_array(path), labels_beside(Path(path))
    if rows.ndim < 2:
        raise InputError(f"{path}: this IDX file holds labels; name the file of images")
    return from_arrays(path, rows, _idx_array(str(sibling)) if sibling else None)


def _idx_array(path: str) -> Array:
    with opened(path, text=False) as file:
        try:
            kind, axes = struct.unpack("2xBB", file.read(4))
            shape, dtype = struct.unpack(f">{axes}I", file.read(4 * axes)), np.dtype(IDX_TYPES[kind])
        except (struct.error, KeyError):
            raise InputError(f"{path}: not an IDX file") from None
        size = math.prod(shape) * dtype.itemsize
        require_memory(size, path)
        data = file.read(size + 1)
    if len(data) != size or axes > 8:
        raise InputError(f"{path}: its length does not fit its shape of {shape[:8]}; the file is damaged")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
