"""Users' own objectives, rules, compressors and attacks, and predictions."""

import csv
import io
import tomllib
from pathlib import Path

import numpy as np
import pytest

import byzwire
from byzwire import InputError, RunError
from support.experiments import make_blobs, same_model, small, write_libsvm, write_toml
from support.processes import model_in, summary_in

CODE = """
import numpy as np
from own_helper import middle


def median(rows, f):
    rows[0] += 0  # It may change its copy.
    return middle(rows)


def drop_longest(rows, f, count=1):
    return rows[np.sort(np.argsort(np.linalg.norm(rows, axis=1))[:-count])]


def wrong(rows, f):
    return rows


def uphill(honest, rng, z):
    return -z * honest.mean(axis=0, dtype=float)


class Half:
    def alpha(self, size):
        return 0.5

    def encode(self, vector, rng):
        return vector[rng.permutation(vector.size)[::2]].astype(np.float16).tobytes()

    def decode(self, data, size, rng):
        vector = np.zeros(size)
        vector[rng.permutation(size)[::2]] = np.frombuffer(data, np.float16)
        return vector


class LeastSquares:
    def __init__(self, dim):
        self.dim = dim

    def predict(self, x, features):
        return features @ x

    def loss(self, x, batch):
        return np.square(batch.features @ x - batch.labels).mean() / 2

    def gradient(self, x, batch):
        return (batch.features @ x - batch.labels) @ batch.features / len(batch.labels)
"""


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code")
    (folder / "own_helper.py").write_text(
        "import numpy\ndef middle(rows): return numpy.median(rows, axis=0)\n"
    )
    (folder / "own.py").write_text(CODE)
    return folder / "own.py"


def test_a_rule_and_an_attack_equal_their_built_in_twins(code, blobs):
    def model(rule, attack):
        table = small(blobs, attack={"name": attack, "z": 2}, defense={"tolerate": 2, "chain": ["nnm", rule]})
        return byzwire.run(table | {"precision": "float64"}, simulate=True).model["weight"]

    np.testing.assert_allclose(model(f"{code}:median", f"{code}:uphill"), model("median", "ipm"), atol=1e-12)


def test_a_rule_and_a_stage_in_aggregate(code):
    rows = np.array([[1.0, 2], [3, 4], [5, 9], [np.nan, 0], [100, 100]])
    chain = [{"name": f"{code}:drop_longest", "count": 1}, f"{code}:median"]
    assert byzwire.aggregate(rows, chain, 1).tolist() == [3, 4]
    with pytest.raises(RunError, match=r"own.py:wrong: .* shape \(3, 2\) instead of \(2,\)"):
        byzwire.aggregate(rows[:3], f"{code}:wrong")
    with pytest.raises(InputError, match=r"is called with \(rows, f\) .* 'tau'"):
        byzwire.aggregate(rows, {"name": f"{code}:median", "tau": 1})


@pytest.mark.slow
def test_all_three_over_the_network_and_in_a_compose_project(code, blobs, processes, tmp_path):
    table = small(blobs, attack="malformed", rounds=150, defense={"tolerate": 2, "chain": "own.py:median"})
    table["method"] |= {"uplink": "own.py:Half", "downlink": "own.py:Half"}
    table["attackers"] = [{"attack": "malformed"}, {"attack": {"name": "own.py:uphill", "z": 5}}]
    file = write_toml(code.with_name("x.toml"), table)
    assert "own.py:uphill, aggregated in 100.0%" in processes.start("run", file, "--out", "out").succeed()
    assert (
        summary_in(tmp_path / "out")["train_accuracy"] > 0.8
        and summary_in(tmp_path / "out")["rejected_messages"]
    )
    assert same_model(
        model_in(tmp_path / "out"), byzwire.run(tmp_path / "out/experiment.toml", simulate=True).model
    )
    processes.start("compose", file, "--out", "p").succeed()
    inside = tomllib.loads((tmp_path / "p/project/experiment.toml").read_text())["defense"]["chain"][0][
        "name"
    ]
    assert {path.name for path in Path(f"{tmp_path}/p{inside}").parent.iterdir()} == {
        "own.py",
        "own_helper.py",
    }


@pytest.mark.parametrize("density", [1, 0.2])
def test_an_objective_of_ones_own_reaches_least_squares(code, tmp_path, density):
    features, _ = make_blobs(density=density)
    targets = (features @ np.arange(12) + np.random.default_rng(0).normal(size=240)).round(3)
    data = {"train": write_libsvm(tmp_path / "data", features, targets), "regression": True}
    model = {"kind": "numpy", "factory": f"{code}:LeastSquares", "options": {"dim": 12}}
    table = small(None, data=data, model=model, workers=4, defense={"chain": "mean"}, rounds=1500)
    result = byzwire.run(table, tmp_path / "out", simulate=True)
    np.testing.assert_allclose(result.model["weight"], np.linalg.lstsq(features, targets)[0], atol=1e-3)
    np.testing.assert_allclose(
        byzwire.load(tmp_path / "out", trust_code=True).predict(features),
        features @ result.model["weight"],
        atol=1e-4,
    )


@pytest.mark.slow
def test_a_received_folder_runs_its_code_only_when_trusted_and_finds_it_beside_itself(processes, tmp_path):
    features, labels = make_blobs()
    data, out = write_libsvm(tmp_path / "data", features, labels), tmp_path / "out"
    (tmp_path / "own.py").write_text(CODE.replace("from own_helper import middle", ""))
    model = {"kind": "numpy", "factory": f"{tmp_path}/own.py:LeastSquares", "options": {"dim": 12}}
    byzwire.run(small(None, data={"train": data, "regression": True}, model=model), out, simulate=True)
    settings = out / "experiment.toml"
    settings.write_text(settings.read_text().replace(f"{tmp_path}/own.py", "own.py"))
    (out / "own.py").write_text(
        (tmp_path / "own.py").read_text() + f"open({str(out / 'ran')!r}, 'w').close()"
    )
    (tmp_path / "own.py").write_text("raise ValueError('the one in the working directory')")

    with pytest.raises(InputError, match="trust_code=True"):
        byzwire.load(out)
    assert "--trust-code" in processes.refused("predict", out, data)
    assert "--trust-code" in processes.refused("audit", out)
    assert not (out / "ran").exists()
    assert len(processes.start("predict", out, data, "--trust-code").succeed().split()) == 240
    assert (out / "ran").exists()


@pytest.mark.slow
def test_predictions_come_in_the_datas_own_labels(processes, tmp_path):
    features, labels = make_blobs(classes=3)
    names = np.array(["=1+1", "<=50K", "a, b"])[labels]
    with (tmp_path / "data.csv").open("w") as file:
        csv.writer(file).writerows([["kind", *"abcdefghijkl"], *zip(names, *(50 * features.T), strict=True)])
    np.savetxt(tmp_path / "new.csv", 50 * features[:, ::-1], delimiter=";", header=";".join("LKJIHGFEDCBA"))
    result = byzwire.run(small(tmp_path / "data.csv", rounds=100), tmp_path / "out", simulate=True)
    predicted = byzwire.load(tmp_path / "out").predict(50 * features)
    assert (predicted == names).mean() == result.summary["train_accuracy"] > 0.7
    shown = [name.replace("=1", "'=1") for name in predicted]
    assert [
        name for (name,) in csv.reader(io.StringIO(processes.start("predict", "out", "new.csv").succeed()))
    ] == shown
    output = processes.start("predict", "out", "data.csv", "--probabilities").succeed()
    assert f"accuracy {result.summary['train_accuracy']:.4f} on the 240" in output
    rows = [row for row in csv.reader(io.StringIO(output)) if len(row) == 4]
    assert rows[0] == ["label", "p(<=50K)", "p(=1+1)", "p(a, b)"]
    np.testing.assert_allclose(np.array([row[1:] for row in rows[1:]], float).sum(axis=1), 1, atol=1e-5)
    assert "holds no model" in processes.refused("predict", ".", "new.csv")
