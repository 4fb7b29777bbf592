import tomllib
from pathlib import Path

import pytest

import byzwire
from byzwire import InputError
from byzwire.runtime.settings import load
from support.experiments import PAPER_METHODS, quadratic, same_model, small, write_toml

pytestmark = pytest.mark.lowest


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"roundz": 3}, "roundz: unknown key; did you mean rounds?"),
        ({"rounds": "many"}, "rounds: expected a valid integer, not 'many'"),
        ({"rounds": True}, "rounds: expected a valid integer"),
        ({"rounds": 0}, "rounds: expected greater than or equal to 1"),
        ({"round_timeout": float("nan")}, "round_timeout: expected a finite number"),
        ({"precision": "half"}, "precision: expected 'float32' or 'float64'"),
        ({"data": 3}, "data: expected a table"),
        ({"data": {}}, "data.train: this key is required"),
        ({"data": {"train": "absent"}}, "absent: cannot be read"),
        ({"data": {"train": "builtin:iris"}}, "use builtin:digits"),
        ({"data": {"train": "a", "test": "b", "holdout": 0.1}}, "data.holdout: give data.test or"),
        ({"model": {"kind": "quadratic"}}, "model.dim: this key is required"),
        ({"model": {"kind": "quadratic", "dim": 4}}, "data: the quadratic model takes no data"),
        ({"model": {"init": 1e39}}, "model.init: 1e+39 is not finite in float32"),
        ({"method": "byz-ef22"}, "method: there is no method called 'byz-ef22'; did you mean byz-ef21?"),
        ({"method": {"step": "fast"}}, "method.step: expected a valid number or 'auto'"),
        ({"method": {"step": -1}}, "method.step: expected greater than 0 or 'auto'"),
        (
            {"method": {"name": "byz-dasha-page", "uplink": "top-k"}},
            "method.uplink: byz-dasha-page needs an unbiased",
        ),
        (
            {"method": {"name": "byz-ef21", "downlink": "top-k"}},
            "method.downlink: byz-ef21 broadcasts densely",
        ),
        ({"method": {"uplink": {"name": "top-k", "k": 14}}}, "method.uplink.k: 14 is more than the 13"),
        ({"method": {"uplink": {"name": "top-k", "k": 1, "ratio": 0.1}}}, "method.uplink.ratio: give k or"),
        ({"method": {"uplink": {"k": 1}}}, "method.uplink.name: missing"),
        ({"defense": {"chain": ["nnm"]}}, "defense.chain: a chain ends in a rule"),
        ({"defense": {"chain": ["median", "krum"]}}, "defense.chain: median is a rule"),
        ({"defense": {"chain": ["nnm", "medain"]}}, "defense.chain.1: there is no rule or stage called"),
        (
            {"workers": 16, "defense": {"tolerate": 3, "chain": ["bucketing", "krum"]}},
            "needs at least 17 workers",
        ),
        ({"attackers": [{"count": 7, "attack": "ipm"}]}, "attackers: they take all 7 ids"),
        ({"attackers": [{"attack": {"name": "ipm", "zz": 1}}]}, "attackers.0.attack.zz: unknown key"),
        ({"attackers": [{"count": 1}]}, "attackers.0.attack: this key is required"),
    ],
)
def test_a_bad_setting_names_its_key_before_anything_is_written(blobs, tmp_path, changes, message):
    with pytest.raises(InputError) as error:
        byzwire.run(small(blobs, **changes), tmp_path / "out", simulate=True)
    assert message in str(error.value) and "\n" not in str(error.value)
    assert not (tmp_path / "out").exists()


def test_what_cannot_fit_in_memory_is_refused_with_its_need():
    with pytest.raises(InputError, match=r"a server with 4096 workers needs .* TB of memory"):
        byzwire.run(quadratic(10**8, workers=4096), simulate=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"rounds = \n", "line 1"), ("rounds = 1".encode("utf-16"), "UTF-8"), (b"seed = 1\nSEED = 2", "twice")],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "x.toml").write_bytes(content)
    with pytest.raises(InputError, match=rf"x\.toml: .*{message}"):
        load(tmp_path / "x.toml")


def test_letter_case_a_byte_order_mark_and_shorthands_change_nothing(tmp_path):
    lines = ["\ufeffRound-Timeout = 2", "[Method]", 'Name = "Byz_EF21"', 'uplink = {name = "Top-K", K = 2}']
    (tmp_path / "x.toml").write_text("\r\n".join([*lines, 'step = "Auto"', "[attackers]", 'attack = "ALIE"']))
    clean = {
        "round_timeout": 2.0,
        "method": {"name": "byz-ef21", "uplink": {"name": "top-k", "k": 2}},
        "attackers": [{"count": 1, "attack": {"name": "alie", "z": 1.5}}],
    }
    assert load(tmp_path / "x.toml").as_table() == load(clean).as_table()


def test_nan_on_the_command_line_names_the_attack(blobs):
    settings = load(small(blobs, attack="ipm"), ["attackers.attack=nan"])
    assert settings.attackers[0].attack.title == "nan"


def test_paths_are_relative_to_the_file_but_on_the_command_line_to_the_working_directory(tmp_path):
    file = write_toml(tmp_path / "x.toml", {"data": {"train": "a"}})
    data = load(file, ["data.test=b"]).data
    assert (data.train, data.test) == (str(tmp_path / "a"), str(Path.cwd() / "b"))


def test_overrides(blobs):
    overrides = [
        *("method.step=0.25", "method.uplink=rand-k", "method.uplink.k=2", "method.downlink="),
        *("attackers.0.attack.z=10", "attackers.count=1", 'defense.chain=["bucketing", "median"]'),
        *("defense.chain[0].size=1", "model=softmax", "model.intercept=false"),
    ]
    table = load(small(blobs, attack="ipm"), overrides).as_table(given_only=True)
    assert table["method"] == {"name": "byz-ef21-bc", "step": 0.25, "uplink": {"name": "rand-k", "k": 2}}
    assert table["attackers"] == [{"count": 1, "attack": {"name": "ipm", "z": 10}}]
    assert table["defense"]["chain"] == [{"name": "bucketing", "size": 1}, {"name": "median"}]
    assert table["model"] == {"kind": "softmax", "intercept": False}


@pytest.mark.parametrize(
    "override", ["rounds", "=3", "rounds.x=1", "rounds.x.y=1", "attackers.4.count=1", "seed=[a]"]
)
def test_a_bad_override_is_refused(blobs, override):
    with pytest.raises(InputError, match=r"--set|TOML"):
        load(small(blobs, attack="ipm"), [override])


@pytest.mark.parametrize("method", PAPER_METHODS)
def test_the_resolved_file_repeats_the_run(blobs, tmp_path, method):
    (tmp_path / 'odd "name"\n.txt').write_bytes(blobs.read_bytes())
    table = {"rounds": 20, "data": {"train": 'odd "name"\n.txt', "holdout": 0.1}, "method": method}
    first = byzwire.run(write_toml(tmp_path / "x.toml", table), tmp_path / "a", simulate=True)
    second = byzwire.run(tmp_path / "a/experiment.toml", tmp_path / "b", simulate=True)
    resolved = (tmp_path / "a/experiment.toml").read_text()
    assert same_model(first.model, second.model) and first.summary["bytes"] == second.summary["bytes"]
    assert resolved == (tmp_path / "b/experiment.toml").read_text()
    assert "auto" not in resolved and tomllib.loads(resolved)["defense"]["tolerate"] == 3


def test_every_path_is_relative_to_the_file(tmp_path):
    (tmp_path / "x.toml").write_text('data.train = "rows"\nmodel.init = "start"')
    settings = load(tmp_path / "x.toml")
    assert (settings.data.train, settings.model.init) == (str(tmp_path / "rows"), str(tmp_path / "start"))
