"""A user's own torch Dataset, of (input, target) pairs. Its items are fetched when a batch needs them."""

from typing import Any

import numpy as np

from byzwire.common.components import blaming, user_code
from byzwire.common.data.source import Source
from byzwire.common.errors import InputError


def read(reference: str, *, regression: bool) -> Source:
    """With `regression`, the targets may be anything that the loss takes."""
    dataset: Any = user_code.load(reference)
    with blaming(reference, InputError):
        dataset = dataset() if callable(dataset) else dataset
        if not len(dataset) or len(dataset[0]) != 2:
            raise ValueError("the Dataset must hold (input, target) pairs")
        if regression:
            return Source(user_code.short(reference), dataset, np.zeros(len(dataset)))
        listed = hasattr(dataset, "targets") and not getattr(dataset, "target_transform", None)
        labels = np.array(
            dataset.targets if listed else [dataset[row][1] for row in range(len(dataset))], float
        )
        if labels.shape != (len(dataset),):
            raise ValueError("a target is not one class; for other targets set data.regression = true")
    return Source(user_code.short(reference), dataset, labels)
