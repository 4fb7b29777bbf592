import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import byzwire
from byzwire.common.config.reading import read_toml
from support import twins
from support.experiments import same_model
from support.processes import summary_in


@pytest.mark.parametrize("stored", sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda p: p.name)
@pytest.mark.lowest
def test_a_stored_run_resumes_and_its_model_loads(stored, tmp_path, caplog):
    out = shutil.copytree(stored, tmp_path / "out")
    table = read_toml(out / "experiment.toml") | {"rounds": 12}
    resumed, whole = byzwire.run(table, out, resume=True), byzwire.run(table, simulate=True)
    assert "resyncs" not in caplog.text and [row["round"] for row in resumed.history] == list(range(13))
    np.testing.assert_allclose(resumed.model["weight"], whole.model["weight"], atol=1e-6)

    table["model"]["init"] = stored / "model.safetensors"
    assert byzwire.run(table, simulate=True).history[0]["loss"] == pytest.approx(summary_in(stored)["loss"])


def test_a_run_that_left_its_defence_to_the_defaults_of_its_release_keeps_them(tmp_path):
    stored = Path(__file__).with_name("stored") / "format-1-defaults-of-0.2.0"
    given = {
        "rounds": 12,
        "workers": 4,
        "model": {"kind": "quadratic", "dim": 12},
        "method": {"name": "byz-dasha-page", "schedule": "cosine"},
    }
    results = [
        byzwire.run(table, shutil.copytree(stored, tmp_path / str(place)), simulate=True, resume=True)
        for place, table in enumerate([given, read_toml(stored / "experiment.toml") | {"rounds": 12}])
    ]
    assert same_model(*(result.model for result in results))
    defense = read_toml(tmp_path / "0/experiment.toml")["defense"]
    assert (defense["tolerate"], defense["chain"]) == (0, [{"name": "nnm"}, {"name": "trimmed-mean"}])


def test_a_stored_classifier_predicts_as_it_scored():
    folder = Path(__file__).with_name("stored") / "format-1-digits"
    images, labels = load_digits(return_X_y=True)
    held = twins.permutation(twins.key(0, twins.HOLDOUT), 1797)[:359]
    assert (byzwire.load(folder).predict(images[held]) == labels[held]).mean() == summary_in(folder)[
        "test_accuracy"
    ]
