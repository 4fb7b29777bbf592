"""Time ByzFL's rules on 16 x 1M, on NumPy and on torch input, and print the better of the two."""

import importlib.util
import json
import sys

import numpy as np
import torch
from timing import best_ms

# The package's own __init__ needs torchvision, which its aggregators do not.
sys.modules["byzfl"] = importlib.util.module_from_spec(importlib.util.find_spec("byzfl"))
rules = importlib.import_module("byzfl.aggregators")

table = np.random.default_rng(0).standard_normal((16, 10**6), np.float32)
work = {
    "trimmed-mean": rules.TrMean(f=3),
    "krum": rules.Krum(f=3),
    "nnm, trimmed-mean": lambda rows: rules.TrMean(f=3)(rules.NNM(f=3)(rows)),
    "geometric-median": rules.GeometricMedian(),
}
inputs = (table, torch.from_numpy(table))
print(json.dumps({name: min(best_ms(lambda: rule(x), 3) for x in inputs) for name, rule in work.items()}))  # noqa: B023
