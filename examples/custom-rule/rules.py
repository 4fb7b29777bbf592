import numpy as np


def winsorised_mean(rows, f, extra=0):
    """Per coordinate, pull the f + extra most extreme values at each end in to the next one, and average."""
    ordered = np.sort(rows, axis=0)
    return rows.clip(ordered[f + extra], ordered[-1 - f - extra]).mean(axis=0)
