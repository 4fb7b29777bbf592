"""`byzwire sweep` and `byzwire report`."""

import csv
import json
import shutil
import signal
import sys
from html.parser import HTMLParser
from pathlib import Path

import psutil
import pytest

import byzwire
from byzwire import InputError
from byzwire.sweeps import trials
from byzwire.sweeps.comparison import Comparison
from byzwire.sweeps.grid import cells_of
from byzwire.sweeps.report import write_report
from support.experiments import quadratic, same_model, small, write_blobs, write_toml
from support.processes import free_address, model_in, summary_in, until

EXAMPLES = Path(__file__).parents[2] / "examples/sweeps"


def table_in(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def done_in(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("runs/*/summary.json")}


def test_a_grid_covers_any_keys_and_whole_blocks(blobs, tmp_path):
    methods = [{"name": "sgd", "step": [0.1, 0.2]}, "diana"]
    grid = {
        "method.batch": [2, 3],
        "method": methods,
        "attackers": {"attack": ["alie", {"name": "ipm", "z": 2}]},
    }
    file = write_toml(tmp_path / "x.toml", small(blobs, attack="nan", grid=grid))
    cells, _ = cells_of(file, [])
    assert len({cell.name for cell in cells}) == 12
    assert cells[-1].table["method"] == {"name": "diana", "batch": 3}
    assert cells[-1].table["attackers"] == [{"count": 2, "attack": {"name": "ipm", "z": 2}}]
    assert len(cells_of(file, ["grid.method.batch=[2]", "grid.seed=[1, 2, 3]"])[0]) == 18
    moved = shutil.copy(blobs, tmp_path / "moved")
    assert [cell.name for cell in cells_of(file, [f"data.train={moved}"])[0]] == [cell.name for cell in cells]
    write_blobs(moved, seed=5)
    assert cells_of(file, [f"data.train={moved}"])[0][0].name != cells[0].name
    with pytest.raises(InputError, match="use `byzwire sweep`"):
        byzwire.run(file, simulate=True)


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({}, r"add a \[grid\]"),
        ({"seed": 1}, "grid.seed: give a list"),
        ({"method.stpe": [1]}, "method.stpe: unknown key; did you mean step"),
        ({key: list(range(1, 100)) for key in ("seed", "rounds", "workers")}, "above the limit"),
    ],
)
def test_a_grid_that_cannot_work(blobs, tmp_path, grid, cause):
    with pytest.raises(InputError, match=cause):
        cells_of(write_toml(tmp_path / "x.toml", small(blobs, grid=grid)), [])


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_every_cell_of_the_examples_is_valid(file):
    assert not [cell.refusal for cell in cells_of(file, [])[0] if cell.refusal]


@pytest.mark.slow
def test_faults_are_results_and_the_best_step_is_marked(processes, tmp_path):
    grid = {
        "seed": [1, 2],
        "method.step": [0.001, 0.1, 1000],
        "method.uplink": ["top-k", {"name": "top-k", "k": 99}, "=x"],
    }
    file = write_toml(tmp_path / "x.toml", quadratic(20, rounds=60, grid=grid))
    assert "4 finished, 12 refused, 2 diverged" in processes.start("sweep", file, "--out", "out").succeed()
    rows = table_in(tmp_path / "out/results.csv")
    assert [(row["seed"], row["step"]) for row in rows if row["best_step"] == "True"] == [
        ("1", "0.1"),
        ("2", "0.1"),
    ]
    assert "99 is more than the 20" in rows[1]["reason"] and rows[2]["method.uplink"] == "'=x"
    folder = tmp_path / "out" / rows[3]["folder"]
    assert same_model(model_in(folder), byzwire.run(folder / "experiment.toml", simulate=True).model)
    assert "another sweep" in processes.refused("sweep", file, "--out", "out", "--set", "rounds=5")
    assert "not an empty folder" in processes.refused("sweep", file, "--out", folder)


@pytest.mark.slow
def test_the_test_set_has_no_say_in_the_best_step(processes, blobs, tmp_path):
    flipped = tmp_path / "flipped"
    flipped.write_text(
        "".join(f"{1 - int(line[0])}{line[1:]}" for line in blobs.read_text().splitlines(True))
    )
    table = small(blobs, data={"train": blobs, "test": flipped}, grid={"method.step": [1e-30, 0.5]})
    processes.start("sweep", write_toml(tmp_path / "x.toml", table), "--out", "out", "--network").succeed()
    idle, trained = table_in(tmp_path / "out/results.csv")
    assert float(idle["test_accuracy"]) > float(trained["test_accuracy"]) and trained["best_step"] == "True"
    assert summary_in(tmp_path / "out" / trained["folder"])["bytes"]["socket"]["up"] > 0


@pytest.mark.slow
def test_a_killed_sweep_resumes_and_dask_gives_the_same_table(processes, blobs, tmp_path):
    grid = {"seed": [1, 2, 3, 4], "method.step": [0.2, 0.5], "attackers.attack": ["alie", "bit-flip", "nan"]}
    file, out = (
        write_toml(tmp_path / "x.toml", small(blobs, attack="nan", rounds=300, grid=grid)),
        tmp_path / "pool",
    )
    first = processes.start("sweep", file, "--out", out)
    until(lambda: len(done_in(out)) >= 8)
    assert psutil.Process(first.pid).children()
    first.kill()  # It waits for the children too.
    before = done_in(out)
    assert len(before) < 24
    second = processes.start("sweep", file, "--out", out)
    assert int(second.expect(r"(\d+) to run")[1]) == 24 - len(before)
    second.popen.send_signal(signal.SIGINT)
    assert second.wait() == 130
    processes.start("sweep", file, "--out", out).succeed()
    assert before.items() <= done_in(out).items()

    address, dask = free_address(), str(Path(sys.executable).with_name("dask"))
    host, port = address.split(":")
    quiet = "--host", host, "--no-dashboard", "--dashboard-address", f"{host}:0"
    processes.start("scheduler", "--port", port, *quiet, command=dask).expect("Scheduler at")
    processes.start("worker", address, "--nthreads", 2, "--no-nanny", *quiet, command=dask).expect(
        "Registered"
    )
    processes.start("sweep", file, "--out", "dask", "--dask", address).succeed()
    assert (tmp_path / "dask/results.csv").read_text() == (out / "results.csv").read_text()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + "\n"


@pytest.mark.lowest
@pytest.mark.slow
def test_a_report_of_a_sweep(processes, tmp_path):
    hostile = write_blobs(tmp_path / "=<script>$\\frac$ \u732b")
    grid = {"seed": [1, 2, 3], "method.step": [0.01, 0.5], "defense.chain": ["mean", "median"]}
    grid["attackers"] = [[], {"attack": {"name": "ipm", "z": 1e30}}]
    processes.start(
        "sweep", write_toml(tmp_path / "x.toml", small(hostile, grid=grid)), "--out", "out"
    ).succeed()
    processes.start("report", "out", "--target", "0.01").succeed()
    page = Page(tmp_path / "out/report.html")
    assert hostile.name in page.text and "script" not in page.tags and "6 diverged" in page.text
    assert all(link.startswith("data:image/png") for link in page.links)
    assert len(page.links) == len(list((tmp_path / "out/report-figures").glob("*.png"))) == 12
    rows = table_in(tmp_path / "out/report.csv")
    assert rows[0]["setting"] == f"'{hostile.name}" and {row["attack"] for row in rows} == {
        "none",
        "ipm z=1e+30",
    }

    comparison = Comparison([trial for trial in trials.read([tmp_path / "out"]) if trial.chosen], 0.01)
    levels = {(arm.defense, arm.attack): comparison.level(arm, "loss") for arm in comparison.arms}
    assert levels["mean", "ipm z=1e+30"] == float("inf") and levels["median", "ipm z=1e+30"] < 0.6
    arm = next(iter(comparison.arms))
    chosen = [row for row in rows if (row["defense"], row["attack"], row["best_step"]) == (*arm[1:3], "True")]
    ends = sorted(float(row["loss"]) for row in chosen if row["round"] == "30")
    curve = comparison.curve(arm, "loss", "round")
    assert [curve.low[-1], curve.middle[-1], curve.high[-1]] == ends
    reached = next(row for row in chosen if float(row["grad_norm_sq"]) <= 0.01)
    assert comparison.costs(arm)[0] == int(reached["message_bytes_up"]) + int(reached["message_bytes_down"])


@pytest.mark.slow
def test_a_report_of_runs_from_any_release_runs_none_of_their_code(tmp_path):
    old = shutil.copytree(
        next(Path(__file__).parents[1].glob("server/stored/**/summary.json")).parent, tmp_path / "old"
    )
    byzwire.run(old / "experiment.toml", tmp_path / "new", simulate=True)
    settings = tmp_path / "new/experiment.toml"
    settings.write_text(settings.read_text().replace('"nnm"', '"absent.py:stage"'))
    page = Page(write_report([tmp_path / "new", old], "pdf", None))
    assert "absent.py:stage" in page.text and "2 finished" in page.text
    assert all(path.read_bytes().startswith(b"%PDF") for path in (tmp_path / "new/report-figures").iterdir())
    (old / "summary.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="newer byzwire"):
        write_report([old], "png", None)
