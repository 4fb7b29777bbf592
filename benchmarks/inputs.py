"""The tables that the kernels are timed on, and ByzFL as a peer."""

import importlib.util
import sys

import numpy as np

_KINDS = {
    "": lambda rng, shape: rng.standard_normal(shape, np.float32),
    "ties": lambda rng, shape: rng.integers(-2, 3, shape).astype(np.float32),
    "zeros": lambda rng, shape: rng.standard_normal(shape, np.float32) * (rng.random(shape) < 0.02),
    "tails": lambda rng, shape: rng.standard_cauchy(shape).astype(np.float32),
    "float64": lambda rng, shape: rng.standard_normal(shape),
}
ODD_KINDS = list(_KINDS)[1:]


def table(shape, kind=""):
    return _KINDS[kind](np.random.default_rng(0), shape)


def byzfl(part):
    """The package's own __init__ needs torchvision, which these parts do not."""
    if "byzfl" not in sys.modules:
        sys.modules["byzfl"] = importlib.util.module_from_spec(importlib.util.find_spec("byzfl"))
    return importlib.import_module(f"byzfl.{part}")
