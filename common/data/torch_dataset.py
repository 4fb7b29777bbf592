"""A user's own torch Dataset. Its items are fetched when a batch needs them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from byzwire.common.components import blaming, user_code
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError
from byzwire.common.numerics import Array

TARGET_NAMES = ("labels", "label", "target", "targets", "y")
_CHECKED = 32


def target_key(item: Any) -> Any:
    """Where an item or a batch has its target: under one of the usual names, or last. None: nowhere."""
    if isinstance(item, Mapping):
        return next((key for name in TARGET_NAMES for key in item if str(key).lower() == name), None)
    return -1 if isinstance(item, tuple | list) and len(item) > 1 else None


def read(reference: str, *, regression: bool, collates: bool) -> Source:
    """`collates`: a function of the user's makes the batches, so the items may be anything."""
    dataset: Any = user_code.load(reference)
    with blaming(reference, InputError):
        dataset = dataset() if callable(dataset) and not hasattr(type(dataset), "__getitem__") else dataset
        if hasattr(dataset, "batch_sampler") or not hasattr(dataset, "__len__"):
            raise TypeError(
                "give a Dataset with a length and items by number, not a DataLoader or an iterator"
            )
        if not len(dataset):
            raise ValueError("the Dataset is empty")
        classes = None if regression else _classes(dataset, collates or hasattr(dataset, "collate_fn"))
    labels = np.zeros(len(dataset)) if classes is None else classes
    return Source(
        user_code.short(reference), dataset, labels, items="dataset", has_classes=classes is not None
    )


def _classes(dataset: Any, collates: bool) -> Array | None:
    """Each item's label, or None if the targets are not one class each."""
    if (key := target_key(first := dataset[0])) is None:
        return None
    if isinstance(first[key], str):  # How a user's function numbers them cannot be known.
        names = (dataset[row][key] for row in range(len(dataset)))
        return None if collates else np.array(list(names), np.dtypes.StringDType())
    listed: Any = getattr(dataset, "targets", ()) if not getattr(dataset, "target_transform", None) else ()
    if not _is_one_number(first[key]):
        return None
    if len(listed) == len(dataset) and _is_one_number(listed[0]):
        labels = np.asarray(listed, float).ravel()
        sample = np.unique(labels, return_index=True)[1][:_CHECKED].tolist()  # An item may relabel them.
        sample += range(0, len(labels), len(labels) // _CHECKED + 1)
        if all(np.asarray(dataset[row][key]).item() == labels[row] for row in sample):
            return labels
    labels = np.empty(len(dataset))
    for row in range(len(dataset)):
        if not _is_one_number(target := dataset[row][key]):
            return None
        labels[row] = np.asarray(target).item()
    return labels


def _is_one_number(target: Any) -> bool:
    if isinstance(target, list):
        return len(target) == 1 and isinstance(target[0], int | float)
    return isinstance(target, int | float) or tuple(getattr(target, "shape", [0])) in ((), (1,))
