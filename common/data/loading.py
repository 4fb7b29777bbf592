"""From the [data] section to a Dataset: read, agree on the columns and classes, hold out, scale, split."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from byzwire.common.data import builtin, labels
from byzwire.common.data.dataset import Dataset, Examples
from byzwire.common.data.features import Features, is_sparse
from byzwire.common.data.layout import Layout
from byzwire.common.data.scaling import Scaling, finished, looks_unscaled
from byzwire.common.data.section import DataSection, Label
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError
from byzwire.common.numerics import DType, Floats, Indices, Purpose, Streams, permutation

Reader = Callable[[str, DataSection, str], Source]  # From a path and its role, which is "train" or "test".


def load_shared(
    section: DataSection, read: Reader, dtype: DType, honest: int, streams: Streams
) -> tuple[DataSection, Dataset]:
    """Load data that every process may read. Also returns the section with what the data settled."""
    assert section.train is not None
    train = read(section.train, section, "train")
    left_open = {
        "standardize": section.standardize == "auto" and not section.declares_scaling,
        "classes": not section.classes,
    }
    inferred = frozenset(key for key, is_open in left_open.items() if is_open)
    has_classes = train.has_classes and not section.regression
    classes = section.labels or labels.classes_of(train) if has_classes else []
    section = section.updated(columns=train.columns, classes=classes or None)
    # The other files are matched to the training file's columns.
    paths = section.test, section.validation_file
    test, validation = (read(path, section, "test") if path else None for path in paths)
    rows, held_out = hold_out(labels.labels_of(train).size, section.holdout, streams)
    rows, kept = _keep_for_validation(rows, section.validation, streams)
    if section.split.DISJOINT and rows.size < honest:
        raise InputError(
            f"workers: {honest} honest workers cannot split the {rows.size} rows of {train.name}; "
            'use fewer workers, or data.split = "shared"'
        )
    layout = None if train.items else _layout(section, train, test)
    digest, scaling, features = _digest(train), None, train.rows
    if layout:
        standardize = section.standardize
        if standardize == "auto":
            standardize = section.declares_scaling or bool(looks_unscaled(train.rows))
        scaling = _declared_scaling(section, layout.width)
        features = layout.features(train, scaling)
        if standardize and not scaling:
            scaling = Scaling.fit(features, train.shape or (layout.width,), rows)
        section = section.updated(
            standardize=standardize, zero_based=layout.zero_based, features=layout.width
        )
        features = finished(features, scaling, dtype, train.name)
    else:
        _refuse_scaling(section)
    examples = replace(_examples(train, features, classes, dtype), rows=rows)

    def held(source: Source | None, own_rows: Indices) -> Examples | None:
        if source:
            return prepared(source, layout, classes, scaling, dtype, narrow=True)
        return replace(examples, rows=own_rows) if own_rows.size else None

    parts = section.split(examples.labels[rows], honest, streams.key(Purpose.SPLIT))
    shards = [examples.take(part) for part in parts] if section.split.DISJOINT else [examples] * honest
    sets = held(test, held_out), held(validation, kept), examples
    return section, Dataset(layout, classes, scaling, *sets, shards, digest, section.regression, inferred)


def load_private(
    section: DataSection, read: Reader, dtype: DType, shard: str | None
) -> tuple[DataSection, Dataset]:
    """Load a worker's own `shard`, or for the server just its own files, by what the section declares."""
    if section.holdout and not section.train:
        raise InputError("data.holdout: the server cannot hold out private rows; give it data.test instead")
    width, classes = section.features or len(section.columns or ()), section.labels or []
    paths = (None, None, shard) if shard else (section.test, section.validation_file, None)
    sources = [read(path, section, "train" if shard else "test") if path else None for path in paths]
    first = next(filter(None, sources), None)
    if first and first.columns and not section.columns:
        names = ", ".join(f'"{name}"' for name in first.columns[:4]) + (
            ", ..." if len(first.columns) > 4 else ""
        )
        raise InputError(f"data.columns: declare them, so that all agree on their order: [{names}]")
    layout, scaling = None, _declared_scaling(section, width)
    if first and first.items:
        _refuse_scaling(section)
        classes = classes if first.has_classes else []
    elif width:
        layout = Layout(_shape(first, width), bool(section.zero_based), section.columns)
    test, validation, train = (
        prepared(source, layout, classes, scaling, dtype, narrow=not shard) if source else None
        for source in sources
    )
    section = section.updated(standardize=scaling is not None, zero_based=bool(section.zero_based))
    section = section.updated(features=width or None, classes=classes or None)
    return section, Dataset(layout, classes, scaling, test, validation, train, [], None, section.regression)


def _refuse_scaling(section: DataSection) -> None:
    if section.standardize is True or section.declares_scaling:
        raise InputError("data.standardize: a Dataset, texts and images are used as they are; remove it")


def _keep_for_validation(
    rows: Indices, count: float | str | None, streams: Streams
) -> tuple[Indices, Indices]:
    if not isinstance(count, int | float):
        return rows, rows[:0]
    count = count if isinstance(count, int) else max(1, round(count * rows.size))
    if count >= rows.size:
        raise InputError(
            f"data.validation: {count:,} of the {rows.size:,} training rows leave none to train on"
        )
    order = rows[permutation(streams.key(Purpose.VALIDATION), rows.size)]
    return np.sort(order[count:]), np.sort(order[:count])


def _digest(source: Source) -> str:
    known = labels.labels_of(source)
    texts = known.dtype.kind != "f"
    digest = sha256(labels.encode(source, labels.classes_of(source)).data if texts else known.data)
    rows = source.rows
    if is_sparse(rows):
        for array in (rows.indptr.astype(np.int64), rows.indices.astype(np.uint32), rows.data):
            digest.update(array.data)
    elif source.items == "texts":
        digest.update(json.dumps(rows.tolist()).encode())
    elif source.items == "images":
        digest.update(np.array([Path(file).stat().st_size for file in rows]).data)
    elif source.items != "dataset":
        digest.update(rows.data)
    return digest.hexdigest()[:16]


def _shape(source: Source | None, width: int) -> tuple[int, ...]:
    shape = source and (source.shape or builtin.SHAPES.get(source.name))
    return shape if shape and np.prod(shape) == width else (width,)


def _layout(section: DataSection, train: Source, test: Source | None) -> Layout:
    indexed = [s.rows.indices for s in (train, test) if s and not s.shape and is_sparse(s.rows)]
    has_zero = any((columns == 0).any() for columns in indexed)
    zero_based = has_zero if section.zero_based is None else section.zero_based
    if train.shape:
        width = int(np.prod(train.shape))
    elif indexed[0].size:
        width = max(int(columns.max(initial=0)) for columns in indexed) + zero_based
    else:
        raise InputError(f"{train.name}: no row has a feature; a row reads like `1 3:0.5 7:2`")
    return Layout(_shape(train, section.features or width), zero_based, train.columns)


def hold_out(count: int, share: float, streams: Streams) -> tuple[Indices, Indices]:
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


def prepared(
    source: Source,
    layout: Layout | None,
    classes: Sequence[Label],
    scaling: Scaling | None,
    dtype: DType,
    *,
    narrow: bool = False,
) -> Examples:
    features = source.rows
    if layout:
        features = finished(layout.features(source, scaling, narrow=narrow), scaling, dtype, source.name)
    return _examples(source, features, classes, dtype)


def _examples(source: Source, features: Features, classes: Sequence[Label], dtype: DType) -> Examples:
    if not classes and labels.labels_of(source).dtype.kind != "f":
        raise InputError(f"{source.name}: data.regression needs labels that are numbers")
    targets = labels.encode(source, classes) if classes else labels.labels_of(source).astype(dtype)
    return Examples(features, targets, np.arange(targets.size))
