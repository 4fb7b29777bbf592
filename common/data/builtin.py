"""The data sets that need no file."""

import numpy as np
from scipy.sparse import csr_array

from byzwire.common.data.source import Source
from byzwire.common.errors import InputError

PREFIX = "builtin:"
SHAPES = {PREFIX + "digits": (8, 8)}


def read(name: str) -> Source:
    if name != PREFIX + "digits":
        raise InputError(f"{name}: there is no such built-in data set; use builtin:digits")
    from sklearn.datasets import load_digits  # Slow to import, and needed only here.

    images, labels = load_digits(return_X_y=True)
    count, width = images.shape  # It reads as a LIBSVM file that lists every pixel, counted from 1.
    rows = csr_array((images.ravel(), np.tile(np.arange(1, width + 1), count), np.arange(count + 1) * width))
    return Source(name, rows, labels.astype(float), np.arange(1, count + 1))
