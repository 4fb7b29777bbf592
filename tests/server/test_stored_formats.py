import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import byzwire
from byzwire.common.settings.files import read_toml
from support import twins
from support.processes import summary_in


@pytest.mark.parametrize("stored", sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda p: p.name)
def test_a_stored_run_resumes_and_its_model_loads(stored, tmp_path, caplog):
    out = shutil.copytree(stored, tmp_path / "out")
    table = read_toml(out / "experiment.toml") | {"rounds": 12}
    resumed, whole = byzwire.run(table, out, resume=True), byzwire.run(table, simulate=True)
    assert not caplog.text and [row["round"] for row in resumed.history] == list(range(13))
    np.testing.assert_allclose(resumed.model["weight"], whole.model["weight"], atol=1e-6)

    table["model"]["init"] = stored / "model.safetensors"
    assert byzwire.run(table, simulate=True).history[0]["loss"] == pytest.approx(summary_in(stored)["loss"])


def test_a_stored_classifier_predicts_as_it_scored():
    folder = Path(__file__).with_name("stored") / "format-1-digits"
    images, labels = load_digits(return_X_y=True)
    held = twins.permutation(twins.key(0, twins.HOLDOUT), 1797)[:359]
    assert (byzwire.load(folder).predict(images[held]) == labels[held]).mean() == summary_in(folder)[
        "test_accuracy"
    ]
