"""Users' files are loaded afresh for each run, with all that they import from beside them."""

import os

import pytest

import byzwire
from byzwire.common.components.user_modules import sources
from byzwire.sweeps import trials
from byzwire.sweeps.grid import cells_of
from support.experiments import same_model, small, write_toml

WAYS_TO_IMPORT = {
    "at the top": ("from strength import Z\ndef z(): return Z", "strength.py"),
    "in a function": ("def z():\n    import strength\n    return strength.Z", "strength.py"),
    "through another file": ("from between import Z\ndef z(): return Z", "strength.py"),
    "from a package": ("from pack.strength import Z\ndef z(): return Z", "pack/strength.py"),
    "by name": ("import importlib\ndef z(): return importlib.import_module('strength').Z", "strength.py"),
}
PUSH = "\ndef push(honest, rng): return -z() * honest.mean(axis=0, dtype=float)\n"


def write_attack(folder, way, z):
    """Every version has the same length and time, which Python's own cache cannot tell apart."""
    imports, home = WAYS_TO_IMPORT[way]
    (folder / "pack").mkdir(parents=True, exist_ok=True)
    (folder / "attack.py").write_text(imports + PUSH)
    (folder / "between.py").write_text("from strength import Z")
    (folder / home).write_text(f"Z = {z}")
    os.utime(folder / home, (1e9, 1e9))
    return f"{folder}/attack.py:push"


def under(blobs, attack):
    return byzwire.run(small(blobs, attack=attack, defense={"chain": "mean"}, rounds=3), simulate=True)


@pytest.mark.parametrize("way", WAYS_TO_IMPORT)
def test_a_run_and_a_sweep_see_each_change_of_an_imported_file(blobs, tmp_path, way):
    names = []
    for folder, z in [("a", 1), ("a", 2), ("b", 3), ("a", 1)]:
        attack = write_attack(tmp_path / folder, way, z)
        ours, theirs = (under(blobs, one).summary["loss"] for one in (attack, {"name": "ipm", "z": z}))
        assert ours == pytest.approx(theirs, rel=1e-5)
        file = write_toml(tmp_path / "x.toml", small(blobs, attack=attack, grid={"seed": [1]}))
        names.append(cells_of(file, ())[0][0].name)
    assert len(set(names)) == 3 and names[0] == names[-1]


@pytest.mark.slow
def test_a_sweep_runs_again_what_has_changed_and_keeps_the_earlier_result(blobs, processes, tmp_path):
    tables = []
    for z in (1, 9):
        attack = write_attack(tmp_path, "at the top", z)
        write_toml(tmp_path / "x.toml", small(blobs, attack=attack, grid={"seed": [1]}))
        processes.start("sweep", "x.toml", "--out", "out").succeed()
        tables.append((tmp_path / "out/results.csv").read_text().split(",")[-9:])
    assert tables[0] != tables[1] and len(list(tmp_path.glob("out/runs/*/summary.json"))) == 2


@pytest.mark.parametrize("home", ["attack.py", "counter.py"])
def test_no_run_sees_the_globals_of_another(blobs, tmp_path, home):
    counter = "calls = []\ndef z():\n    calls.append(1)\n    return len(calls)\n"
    (tmp_path / "counter.py").write_text(counter)
    (tmp_path / "attack.py").write_text((counter if home == "attack.py" else "from counter import z") + PUSH)
    assert same_model(*(under(blobs, f"{tmp_path}/attack.py:push").model for _ in range(2)))


def test_installed_and_standard_modules_and_unused_files_are_not_sources(tmp_path):
    for name in ("numpy", "random", "unused", "used"):
        (tmp_path / f"{name}.py").write_text("")
    (tmp_path / "own.py").write_text("import numpy, random, used, byzwire")
    assert [path.name for path in sources(tmp_path / "own.py")] == ["own.py", "used.py"]


def test_what_users_print_does_not_disturb_a_network_run(blobs, tmp_path, capfd):
    (tmp_path / "own.py").write_text(
        "def rule(rows, f):\n    print('[hello', flush=True)\n    return rows[0]"
    )
    table = small(blobs, rounds=2, defense={"chain": f"{tmp_path}/own.py:rule"})
    assert byzwire.run(table).summary["rounds"] == 2 and capfd.readouterr().out.count("[hello") == 2


def test_two_folders_keep_their_own_helpers_and_their_own_labels(blobs, processes, tmp_path):
    attacks = [write_attack(tmp_path / name, "in a function", z) for name, z in [("a", 1), ("b", 3)]]
    ours, theirs = (
        byzwire.run(
            small(blobs, attackers=[{"attack": one} for one in pair], defense={"chain": "mean"}, rounds=3),
            simulate=True,
        )
        for pair in (attacks, [{"name": "ipm", "z": z} for z in (1, 3)])
    )
    assert ours.summary["loss"] == pytest.approx(theirs.summary["loss"], rel=1e-5)

    (tmp_path / "needs.py").write_text("import strength")
    with pytest.raises(byzwire.InputError, match="No module named 'strength'"):
        under(blobs, f"{tmp_path}/needs.py:push")

    write_toml(tmp_path / "x.toml", small(blobs, attack="ipm", rounds=3, grid={"attackers.attack": attacks}))
    processes.start("sweep", "x.toml", "--out", "out").succeed()
    assert [one.facets.attack for one in trials.read([tmp_path / "out"])] == [
        "a/attack.py:push",
        "b/attack.py:push",
    ]
    assert "\na/attack.py:push," in (tmp_path / "out/results.csv").read_text()
