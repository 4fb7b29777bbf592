import csv
import errno
import json

import pytest

import byzwire
from byzwire import InputError, RunError
from byzwire.common.storage import checkpoints
from support.experiments import PAPER_METHODS, prepare, quadratic, same_model, small, write_blobs
from support.processes import model_in, summary_in


def simulate(table, out=None, **options):
    return byzwire.run(table, out, simulate=True, **options)


def figures(result):
    return [{key: row[key] for key in ("round", "loss", "gradient_evaluations")} for row in result.history]


def test_the_folder_holds_the_result(blobs, tmp_path):
    result = simulate(small(blobs, eval_every=7), tmp_path)
    assert summary_in(tmp_path) == result.summary and same_model(model_in(tmp_path), result.model)
    with (tmp_path / "history.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["round"] for row in rows] == ["0", "7", "14", "21", "28", "30"]
    assert float(rows[-1]["loss"]) == result.summary["loss"] < float(rows[0]["loss"])
    assert result.summary["bytes"]["socket"] == {"up": None, "down": None}
    assert result.summary["share_of_rounds"] == [1.0] * 7 and result.summary["test_accuracy"] is None
    assert result.model["weight"].shape == (12,) and result.summary["dim"] == 13


def test_a_run_never_overwrites_another(blobs, tmp_path):
    simulate(small(blobs), tmp_path)
    before = (tmp_path / "summary.json").read_bytes()
    with pytest.raises(InputError, match="already holds"):
        simulate(small(blobs), tmp_path)
    assert (tmp_path / "summary.json").read_bytes() == before


def test_a_resume_does_not_overwrite_an_experiment_file_of_the_users_own(blobs, tmp_path):
    (tmp_path / "experiment.toml").write_text("# mine")
    with pytest.raises(InputError, match="already holds"):
        simulate(small(blobs), tmp_path, resume=True)


@pytest.mark.parametrize("attack", [None, "bit-flip", "alie", "nan", "huge", "malformed"])
@pytest.mark.parametrize("method", PAPER_METHODS)
def test_more_rounds_continue_a_run_bit_for_bit(blobs, tmp_path, method, attack):
    table = small(blobs, method, attack, eval_every=1)
    simulate(table | {"rounds": 13}, tmp_path)
    resumed, whole = simulate(table, tmp_path, resume=True), simulate(table)
    assert same_model(resumed.model, whole.model) and figures(resumed) == figures(whole)
    for key in ("rejected_messages", "missed_replies", "share_of_rounds"):
        assert resumed.summary[key] == whole.summary[key]


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"seed": 4}, "seed is 3 in the saved run and 4 now"),
        ({"defense": {"tolerate": 2, "chain": ["nnm", "median"]}}, "defense.chain.1.name"),
        ({"attackers": [{"count": 2, "attack": "ipm"}]}, "attackers.0"),
        ({"rounds": 29}, "rounds: .* has done 30 already"),
    ],
)
def test_a_resume_with_changed_settings_is_refused(blobs, tmp_path, changes, key):
    simulate(small(blobs), tmp_path)
    before = (tmp_path / "experiment.toml").read_bytes()
    with pytest.raises(InputError, match=key):
        simulate(small(blobs, **changes), tmp_path, resume=True)
    assert (tmp_path / "experiment.toml").read_bytes() == before


@pytest.mark.parametrize("schedule", ["cosine", "linear"])
def test_a_schedule_keeps_its_span_when_a_run_is_made_longer(blobs, tmp_path, schedule):
    def table(planned, **span):
        return small(blobs, rounds=planned, method={"step": 0.5, "schedule": {"name": schedule, **span}})

    simulate(table(10), tmp_path)
    assert same_model(simulate(table(30), tmp_path, resume=True).model, simulate(table(30, rounds=10)).model)
    stretched = simulate(table(40, rounds=80), tmp_path, resume=True)
    assert stretched.summary["loss"] < 0.99 * simulate(table(40, rounds=10)).summary["loss"]


def test_a_resume_runs_no_rule_that_only_the_folder_names(blobs, tmp_path):
    (tmp_path / "rule.py").write_text("def first(rows, f): return rows[0]")
    simulate(small(blobs, defense={"chain": f"{tmp_path}/rule.py:first"}), tmp_path / "out")
    (tmp_path / "rule.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match=r"defense\.chain\.0\.name is"):
        simulate(small(blobs, defense={}), tmp_path / "out", resume=True)


def test_a_run_whose_loss_ends_above_its_first_does_not_say_finished_even_in_parts(blobs, tmp_path):
    table = small(blobs, attack={"name": "ipm", "z": 10}, defense={"chain": "mean"})
    first = simulate(table, tmp_path)
    assert first.summary["status"] == "diverged" and "the loss rose from 0.6931" in first.summary["reason"]
    again = simulate(table | {"rounds": 31}, tmp_path, resume=True)
    assert again.summary["status"] == "diverged" and again.history[-2]["loss"] == first.summary["loss"]


def test_a_run_that_starts_at_a_trained_model_and_stays_there_has_finished(blobs, tmp_path):
    table = small(blobs, rounds=300, method={"name": "sgd", "step": 0.3})
    simulate(table, tmp_path)
    assert (
        simulate(table | {"model": {"init": tmp_path / "model.safetensors"}}).summary["status"] == "finished"
    )


def test_changed_attackers_are_refused_for_a_model_without_data_too(tmp_path):
    simulate(quadratic(5, attackers={"attack": "ipm"}), tmp_path)
    with pytest.raises(InputError, match=r"attackers\.0\.attack\.name"):
        simulate(quadratic(5, attackers={"attack": "alie"}), tmp_path, resume=True)


def test_the_data_may_move_but_not_change(blobs, tmp_path):
    simulate(small(blobs), tmp_path / "out")
    assert (
        simulate(small(write_blobs(tmp_path / "moved")), tmp_path / "out", resume=True).summary["rounds"]
        == 30
    )
    with pytest.raises(InputError, match=r"data\.train is"):
        simulate(small(write_blobs(tmp_path / "other", seed=1)), tmp_path / "out", resume=True)


def test_a_damaged_newest_checkpoint_falls_back_on_the_one_before(blobs, tmp_path, caplog):
    table = small(blobs, "byz-dasha-page", checkpoint_every=10, eval_every=1)
    whole = simulate(table, tmp_path)
    paths = sorted((tmp_path / "checkpoints/server").glob("round-*"))
    paths[-1].write_bytes(paths[-1].read_bytes()[:-1])
    with (tmp_path / "history.csv").open("a") as file:
        file.write("31,0.5")
    resumed = simulate(table, tmp_path, resume=True)
    assert "is damaged" in caplog.text
    assert same_model(resumed.model, whole.model) and figures(resumed) == figures(whole)
    for path in paths:
        path.write_bytes(b"")
    with pytest.raises(InputError, match="every checkpoint"):
        simulate(table, tmp_path, resume=True)


def test_a_worker_without_its_checkpoint_resyncs_and_says_so(blobs, tmp_path, caplog):
    simulate(small(blobs, rounds=10), tmp_path)
    next((tmp_path / "checkpoints/worker-2").glob("round-*")).unlink()
    summary = simulate(small(blobs), tmp_path, resume=True).summary
    assert "worker 2 has no checkpoint for round 10, so it resyncs" in caplog.text
    assert summary["missed_replies"] == 0 and summary["loss"] == pytest.approx(
        simulate(small(blobs)).summary["loss"], abs=0.01
    )


def test_a_full_disk_is_a_clear_error_that_spoils_no_checkpoint(blobs, tmp_path, monkeypatch):
    table, save = small(blobs, checkpoint_every=10), checkpoints.save_file

    def fill_up(arrays, path, metadata):
        if json.loads(metadata["byzwire"])["round"] < 20:
            return save(arrays, path, metadata)
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save_file", fill_up)
        with pytest.raises(RunError, match=r"cannot write .*No space left on device.* from round 10"):
            simulate(table, tmp_path)
    assert summary_in(tmp_path)["status"] == "failed" and not list(tmp_path.rglob(".draft"))
    assert same_model(simulate(table, tmp_path, resume=True).model, simulate(table).model)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("method", PAPER_METHODS)
def test_a_step_that_is_too_long_ends_as_diverged(method, precision):
    table = quadratic(20, method, rounds=5000, precision=precision)
    table["method"]["step"] = 1000
    summary = simulate(table).summary
    assert summary["status"] == "diverged" and summary["rounds"] < 5000 and "method.step" in summary["reason"]


def test_so_does_a_loss_that_explodes_while_the_model_is_finite():
    table = quadratic(20, rounds=40) | {"method": {"name": "byz-ef21", "uplink": "identity", "step": 3}}
    result = simulate(table)
    assert result.summary["status"] == "diverged" and abs(result.model["weight"]).max() < 1e6


def test_with_private_data_the_loss_comes_from_the_test_file_or_is_null(blobs):
    declared = {"features": 12, "classes": 2}
    x = prepare(small(blobs)).served_model().x
    assert prepare(small(None, data=declared)).task.evaluate(x).loss is None
    scores = prepare(small(None, data=declared | {"test": blobs})).task.evaluate(x)
    assert scores.loss == pytest.approx(0.693147) and scores.grad_norm_sq is None
