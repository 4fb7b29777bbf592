"""Default settings against scikit-learn's logistic regression, on the same rows with the same scaling.

Usage: python benchmarks/defaults.py FILE..., with classification data in any format.
"""

import logging
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import byzwire
from byzwire.common.data.features import to_dense
from byzwire.runtime.experiment import Experiment
from byzwire.runtime.settings import load


def compare(path):
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    settings = {"data": {"train": path, "holdout": 0.2}, "eval_every": 1000}
    data = Experiment(load(settings)).data
    train, test = (to_dense(part.features[part.rows]) for part in (data.train, data.test))
    theirs = LogisticRegression(max_iter=1000).fit(train, data.train.labels[data.train.rows]).predict(test)
    with TemporaryDirectory() as folder:
        byzwire.run(settings, folder, simulate=True)
        ours = np.searchsorted(data.classes, byzwire.load(folder).predict(path))[data.test.rows]
    truth = data.test.labels[data.test.rows]
    cells = [
        f"{(found == truth).mean():.1%} ({balanced_accuracy_score(truth, found):.1%})"
        for found in (ours, theirs)
    ]
    return f"| {Path(path).name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| Data | byzwire | scikit-learn |\n|---|---|---|")
    with ProcessPoolExecutor() as pool:
        print(*pool.map(compare, sys.argv[1:]), sep="\n")
