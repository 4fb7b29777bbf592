"""Write the paper's starting point: 1 added to the local minimum that L-BFGS finds from all ones.

Usage: python paper_start.py DATA start.safetensors
"""

import sys

import numpy as np
from safetensors.numpy import save_file
from scipy import optimize, special
from sklearn.datasets import load_svmlight_file

features, labels = load_svmlight_file(sys.argv[1])
signs = np.where(labels == labels.max(), 1, -1)


def objective(x):
    margins = signs * (features @ x)
    loss = np.logaddexp(0, -margins).mean() + 0.05 * (x**2 / (1 + x**2)).sum()
    return loss, -(signs * special.expit(-margins)) @ features / len(signs) + 0.1 * x / (1 + x**2) ** 2


found = optimize.minimize(objective, np.ones(features.shape[1]), jac=True, method="L-BFGS-B")
save_file({"weight": found.x + 1}, sys.argv[2])
print(f"F(x*) = {found.fun:.5f}, F(x0) = {objective(found.x + 1)[0]:.3f}")
