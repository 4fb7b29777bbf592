"""From the [data] section to a Dataset: read, agree on the columns and classes, hold out, scale, split."""

from dataclasses import replace
from hashlib import sha256

import numpy as np

from byzwire.common.arrays import DType, Floats, Indices
from byzwire.common.data import builtin, libsvm
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.data.features import Features, SparseRows, is_dense
from byzwire.common.data.libsvm import Source
from byzwire.common.data.scaling import Scaling, looks_unscaled
from byzwire.common.data.section import MAX_CLASSES, DataSection
from byzwire.common.errors import InputError
from byzwire.common.memory import require_memory
from byzwire.common.streams import Purpose, Streams, permutation


def load_shared(
    section: DataSection, dtype: DType, honest: int, streams: Streams
) -> tuple[DataSection, Dataset]:
    """Load data that every process may read. Also returns the section with what the data settled."""
    assert section.train is not None
    train = _read(section.train, dtype)
    test = _read(section.test, dtype) if section.test else None
    sources = [train, test] if test else [train]
    zero_based = section.zero_based
    if zero_based is None:
        zero_based = any((source.rows.columns == 0).any() for source in sources)
    width = section.features or _width(sources, zero_based)
    classes = section.labels or _classes(train)
    rows, held_out = _hold_out(train.labels.size, section.holdout, streams)
    if section.split.DISJOINT and rows.size < honest:
        raise InputError(
            f"workers: {honest} honest workers cannot split the {rows.size} rows of {train.name}; "
            'use fewer workers, or data.split = "shared"'
        )
    digest = _digest(train)
    standardize = section.standardize
    if standardize == "auto":
        standardize = section.declares_scaling or looks_unscaled(train.rows)

    scaling = _declared_scaling(section, width)
    features = _features(train, width, zero_based, scaling)
    if standardize and not scaling:
        scaling = Scaling.fit(features, width, rows)
    examples = replace(_finish(train, features, classes, scaling, dtype), rows=rows)
    tests = replace(examples, rows=held_out) if held_out.size else None
    if test:
        tests = _finish(test, _features(test, width, zero_based, scaling), classes, scaling, dtype)

    parts = section.split(examples.labels[rows], honest, streams.key(Purpose.SPLIT))
    shards = [examples.take(part) for part in parts] if section.split.DISJOINT else [examples] * honest
    section = section.updated(standardize=standardize, zero_based=zero_based, features=width, classes=classes)
    return section, Dataset(width, classes, scaling, tests, examples, shards, digest)


def load_private(section: DataSection, dtype: DType, shard: str | None) -> tuple[DataSection, Dataset]:
    """Load a worker's own `shard`, or for the server just the test file, by what the section declares."""
    width, classes, zero_based = section.features, section.labels, bool(section.zero_based)
    assert width is not None and classes is not None
    if section.holdout and not section.train:
        raise InputError("data.holdout: the server cannot hold out private rows; give it data.test instead")
    scaling = _declared_scaling(section, width)

    def load(path: str) -> Examples:
        source = _read(path, dtype)
        return _finish(source, _features(source, width, zero_based, scaling), classes, scaling, dtype)

    train = load(shard) if shard else None
    test = load(section.test) if section.test and not shard else None
    section = section.updated(standardize=scaling is not None, zero_based=zero_based, classes=classes)
    return section, Dataset(width, classes, scaling, test, train, [], None)


def _read(path: str, dtype: DType) -> Source:
    return builtin.read(path) if path.startswith(builtin.PREFIX) else libsvm.read(path, dtype)


def _digest(source: Source) -> str:
    digest = sha256(source.labels.data)
    for array in source.rows:
        digest.update(array.data)
    return digest.hexdigest()[:16]


def _width(sources: list[Source], zero_based: bool) -> int:
    if not sources[0].rows.columns.size:
        raise InputError(f"{sources[0].name}: no row has a feature; a row reads like `1 3:0.5 7:2`")
    return max(int(source.rows.columns.max(initial=0)) for source in sources) + zero_based


def _classes(source: Source) -> list[float]:
    classes = np.unique(source.labels)
    if classes.size > 2 and (fractional := source.labels % 1 != 0).any():
        row = int(fractional.argmax())
        raise source.fault(
            row,
            f"the label {source.labels[row]:g} is not a whole number, and there are {classes.size} "
            "different labels: this is regression data, and the model is a classifier",
        )
    if not 2 <= classes.size <= MAX_CLASSES:
        raise InputError(
            f"{source.name}: a classifier needs from 2 to {MAX_CLASSES:,} different labels, "
            f"and the file has {classes.size:,}"
        )
    return [float(label) for label in classes]


def _hold_out(count: int, share: float, streams: Streams) -> tuple[Indices, Indices]:
    if not share:
        return np.arange(count), np.arange(0)
    held = round(share * count)
    if not 0 < held < count:
        raise InputError(f"data.holdout: {share} of {count} rows leaves none to test on, or none to train on")
    order = permutation(streams.key(Purpose.HOLDOUT), count)
    return np.sort(order[held:]), np.sort(order[:held])


def _declared_scaling(section: DataSection, width: int) -> Scaling | None:
    def per_feature(key: str, value: float | list[float] | None, default: float) -> Floats:
        if isinstance(value, list) and len(value) != width:
            raise InputError(f"data.{key}: {len(value)} values for {width} features; give one, or one each")
        return np.full(width, default if value is None else value, float)

    if not section.declares_scaling:
        return None
    return Scaling(per_feature("center", section.center, 0), per_feature("scale", section.scale, 1))


def _features(source: Source, width: int, zero_based: bool, scaling: Scaling | None) -> Features:
    """The unscaled float64 features, with columns counted from 0. This uses up `source.rows`."""
    columns = source.rows.columns
    if not zero_based and (bad := columns == 0).any():
        problem = "index 0, but indices start at 1; if all the files count from 0, set data.zero_based = true"
        raise source.fault_at_entry(int(bad.argmax()), problem)
    if (bad := columns > width - zero_based).any():
        entry = int(bad.argmax())
        raise source.fault_at_entry(entry, f"index {columns[entry]} is beyond data.features = {width}")
    columns -= np.uint32(not zero_based)
    if is_dense(source.rows, width) or (scaling and scaling.center.any()):
        require_memory(12 * source.labels.size * width, f"{source.name}, held densely,")
        return source.rows.to_dense(width, np.dtype(np.float64))
    return source.rows


def _finish(
    source: Source, features: Features, classes: list[float], scaling: Scaling | None, dtype: DType
) -> Examples:
    labels = np.searchsorted(classes, source.labels).clip(max=len(classes) - 1)
    if (unknown := np.array(classes)[labels] != source.labels).any():
        row = int(unknown.argmax())
        known = ", ".join(f"{label:g}" for label in classes[:12]) + (", ..." if len(classes) > 12 else "")
        raise source.fault(row, f"the label {source.labels[row]:g} is not among the classes {known}")
    with np.errstate(over="ignore"):
        if scaling:
            scaling.apply(features)
        values = (features.values if isinstance(features, SparseRows) else features).astype(dtype, copy=False)
    if scaling and not (np.isfinite(values).all() and np.isfinite(scaling.scale).all()):
        raise InputError(f"{source.name}: the values overflow {dtype} when they are scaled")
    features = features._replace(values=values) if isinstance(features, SparseRows) else values
    return Examples(features, labels, np.arange(labels.size))
