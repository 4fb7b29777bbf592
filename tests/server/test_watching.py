"""What a long run shows and keeps while it goes on, and how it can be stopped and steered."""

import json
import threading

import numpy as np
import pytest

import byzwire
from byzwire import InputError
from byzwire.common.storage.results import read_history
from byzwire.common.wire import frames
from byzwire.common.wire.figures import MOST_FIGURES
from byzwire.runtime.job import Job
from byzwire.runtime.settings import load
from byzwire.runtime.simulation import Simulation, simulate
from byzwire.server.monitoring.progress import progress_of, round_text
from byzwire.server.roster import Member
from support.experiments import make_blobs, prepare, quadratic, same_model, small, write_libsvm
from support.monitoring import ROUND_QUERIES, dashboard_queries, scrape, values
from support.network import cluster_of
from support.processes import PATIENCE, free_address, model_in, until
from support.proxy import Proxy
from support.sites import Run, first_arrays, pull


@pytest.fixture
def overfitting(tmp_path):
    """Few rows of many features, with noisy labels."""
    features, labels = make_blobs(rows=160, width=60)
    labels[::4] ^= 1
    data = {"train": write_libsvm(tmp_path / "rows", features, labels), "validation": 60, "holdout": 0.1}
    return small(None, data=data, rounds=300, eval_every=3, model={"strength": 0.0}, defense={"tolerate": 0})


def test_validation_rows_are_neither_trained_on_nor_tested_on(overfitting):
    data = prepare(overfitting).data
    parts = [data.validation.rows, data.test.rows, *(shard.rows for shard in data.shards)]
    assert data.validation.rows.size == 60 and sorted(np.concatenate(parts)) == list(range(160))
    assert not set(data.validation.rows) & set(data.train.rows)


def test_a_run_stops_early_at_the_same_round_however_it_is_run_and_keeps_its_best_model(
    overfitting, tmp_path
):
    table = overfitting | {"early_stopping": {"patience": 4}}
    result = byzwire.run(table, tmp_path / "a")
    best = min(result.history, key=lambda row: row["validation_loss"])
    assert result.summary["best"] == {
        "round": best["round"],
        "figure": "validation_loss",
        "value": best["validation_loss"],
    }
    assert 0 < best["round"] == result.summary["rounds"] - 12 and "stopped early" in result.summary["reason"]

    at_best = byzwire.run(table | {"rounds": best["round"]}, simulate=True)
    assert same_model(model_in(tmp_path / "a/best"), at_best.model)
    assert byzwire.load(tmp_path / "a/best").predict(make_blobs(3, 60)[0]).shape == (3,)

    byzwire.run(table | {"rounds": best["round"] + 6}, tmp_path / "b", simulate=True)
    resumed = byzwire.run(table, tmp_path / "b", simulate=True, resume=True)
    assert same_model(resumed.model, result.model) and resumed.summary["best"] == result.summary["best"]

    slower = table | {
        "method": table["method"] | {"step": 1e-9},
        "early_stopping": {"patience": 40, "figure": "validation_accuracy"},
    }
    summary = byzwire.run(slower, tmp_path / "b", simulate=True, resume=True).summary
    assert summary["rounds"] == result.summary["rounds"] + 120
    assert summary["best"]["value"] >= best["validation_accuracy"]


@pytest.mark.parametrize(
    ("rule", "data", "cause"),
    [
        ({"figure": "test_accuracy"}, {}, "picked by the test set"),
        ({"patience": 2}, {"validation": None}, "never goes by the test set"),
        ({"figure": "validation_f1"}, {}, "early_stopping.goal"),
        ({"figure": "validation_f1", "goal": "max", "patience": 2}, {}, "there is no validation_f1"),
        ({}, {"validation": 500}, "leave none to train on"),
    ],
)
def test_no_model_is_picked_by_the_test_set(overfitting, rule, data, cause):
    with pytest.raises(InputError, match=cause):
        byzwire.run(overfitting | {"early_stopping": rule, "data": overfitting["data"] | data}, simulate=True)


def test_the_test_file_cannot_also_validate(blobs, overfitting):
    with pytest.raises(InputError, match="neither the test set"):
        prepare(
            overfitting
            | {"data": {"train": overfitting["data"]["train"], "test": blobs, "validation": blobs}}
        )


@pytest.mark.parametrize(
    "name", ["byz-ef21", "byz-dasha-page", "byz-ef21-bc", "double-squeeze", "byz-diloco"]
)
def test_a_resume_may_change_the_step_and_the_workers_stay_at_the_servers_point(blobs, name, tmp_path):
    class Checked(Simulation):
        async def aggregate(self):
            server = self.coordinator.rounds.algorithm
            for participant in self.participants:
                np.testing.assert_array_equal(
                    participant.algorithm.state.x, server.parts.downlink.point(server)
                )
            return await super().aggregate()

    table = small(blobs, method={"name": name, "step": 0.5}, rounds=6)
    byzwire.run(table, tmp_path, simulate=True)
    changed = table | {"rounds": 12, "method": {"name": name, "step": 0.05}}
    assert simulate(Job(load(changed), tmp_path, resume=True), Checked)["rounds"] == 12
    byzwire.run(table | {"rounds": 13, "method": name}, tmp_path, simulate=True, resume=True)
    assert "step = 0.05\n" in (tmp_path / "experiment.toml").read_text()


def test_recall_is_by_class_and_a_class_that_is_never_predicted_is_named(processes, tmp_path):
    rows = [f"{x / 50 - 1},{'left' if x < 50 else 'right'}" for x in range(100)] + ["-0.9,rare"]
    (tmp_path / "rows.csv").write_text("\n".join(["x,label", *rows]))
    (tmp_path / "x.toml").write_text('rounds = 200\nworkers = 2\n[data]\ntrain = "rows.csv"')
    assert (
        "never chosen   class 'rare'"
        in processes.start("run", "x.toml", "--out", "a", "--simulate").succeed()
    )
    summary = json.loads((tmp_path / "a/summary.json").read_text())
    predicted = byzwire.load(tmp_path / "a").predict(tmp_path / "rows.csv")
    expected = {
        "left": np.mean(predicted[:50] == "left"),
        "rare": 0,
        "right": np.mean(predicted[50:100] == "right"),
    }
    assert summary["recall"] == expected and summary["never_predicted"] == ["rare"]


def test_tensorboard_reads_the_history(overfitting, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    history = byzwire.run(
        overfitting | {"rounds": 9, "tensorboard": True}, tmp_path / "a", simulate=True
    ).history
    events = EventAccumulator(str(tmp_path / "a/tensorboard")).Reload().Tensors("validation_loss")
    drawn = {event.step: float(make_ndarray(event.tensor_proto)) for event in events}
    assert drawn == pytest.approx({row["round"]: row["validation_loss"] for row in history})


def test_the_sites_figures_and_steps_and_the_latest_model_show_during_the_run(tmp_path):
    seen, metrics = threading.Event(), free_address()

    def site(run, worker):
        model = first_arrays()
        with run.join(model, worker) as joined:
            while joined.running:
                pull(model, worker)
                for _ in range(2):
                    joined.step(loss=worker + 1, **({"late": 7} if joined.round else {}))
                if joined.round == 1:
                    until(
                        lambda: values(scrape(metrics), "byzwire_worker_reported_steps") == [2, 2] or waited
                    )
                    waited.append(threading.Event().wait(1))
                if joined.round == 2:
                    assert seen.wait(PATIENCE)
                joined.step()

    table, waited = {"rounds": 3, "workers": 2, "round_timeout": 2.0, "method": {"local_steps": 3}}, []
    with Run(first_arrays(), table, out=tmp_path, metrics=metrics) as run:
        for worker in range(2):
            run.submit(site, run, worker)
        until((tmp_path / "model.safetensors").exists)
        assert model_in(tmp_path)["w"].any() and not (tmp_path / "summary.json").exists()
        assert values(scrape(metrics), "byzwire_worker_reported", name="loss") == [1, 2]
        until(lambda: all(values(scrape(metrics), query) for query in ROUND_QUERIES))
        assert {*ROUND_QUERIES} <= {*dashboard_queries()}
        seen.set()
    rows = [(row["reported_loss_1"], row["reported_late_0"]) for row in read_history(tmp_path)]
    assert rows == [(None, None), (2, None), (2, 7), (2, 7)]


def test_a_liar_cannot_widen_the_history_for_ever():
    member = Member(0)
    for round in range(3):
        member.report({f"figure {round}.{n}": 1.0 for n in range(40)} | {"=cmd": 1.0})
    assert len(member.figure_names) == MOST_FIGURES and not member.figures


@pytest.mark.parametrize("frame", [b"B", b"B\x02\x08\x00", b"B\x02\x10\x01", b"B\x00B\x00", frames.GOODBYE])
def test_only_a_plain_working_signal_counts_as_one(frame):
    assert frames.steps_in(frame) is None
    assert [frames.steps_in(frames.working(steps)) for steps in (0, 300, 2**40)] == [0, 300, 2**32 - 1]


@pytest.mark.anyio
async def test_a_transfer_shows_its_progress_each_way():
    table = quadratic(1_500_000, rounds=1, workers=1, defense={"tolerate": 0})
    async with cluster_of(table) as cluster, Proxy(cluster.server.port, 12e6) as link:
        cluster.start([0], link.address)
        members = cluster.rounds.members
        for way, word in [("down", "receiving"), ("up", "sending")]:
            await cluster.until(lambda way=way: 0 < getattr(progress_of(members[0]), way, 0) < 1)
            assert round_text(members, 1).startswith(f"1 {word} (")
        await cluster.done
