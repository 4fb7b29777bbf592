"""`byzwire run`, as real processes."""

import os
import pty
import resource
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress

import psutil
import pytest

import byzwire
from byzwire.cli.display import summary_text
from support.experiments import prepare, quadratic, same_model, small, write_toml
from support.processes import COMMAND, model_in, rounds_done, summary_in, until

ENDLESS = {"rounds": 10**8, "eval_every": 5, "checkpoint_every": 20}


def alive(processes):
    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if runs(process)]


def assert_resumes_bit_for_bit(processes, table, out, *options):
    rounds = rounds_done(out) + 40
    processes.start("run", "--out", out, "--resume", "--set", f"rounds={rounds}", *options).succeed()
    assert same_model(model_in(out), byzwire.run(table | {"rounds": rounds}, simulate=True).model)


@pytest.mark.lowest
@pytest.mark.slow
def test_the_demo(processes, tmp_path):
    output = processes.start("run").succeed()
    [out] = (tmp_path / "runs").iterdir()
    summary = summary_in(out)
    assert summary["test_accuracy"] >= 0.93 and summary["share_of_rounds"] == [1] * 16
    dense, mean = (
        next(line.split() for line in output.splitlines() if word in line)
        for word in ("dense (", "plain mean")
    )
    assert float(mean[3].strip("%")) < 20 and float(dense[3]) * 1e6 > 10 * sum(
        summary["bytes"]["message"].values()
    )


def test_a_terminal_gets_a_progress_bar(blobs, tmp_path):
    ours, theirs = pty.openpty()
    command = [COMMAND, "run", write_toml(tmp_path / "x.toml", small(blobs)), "--out", tmp_path / "out"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert all(part in shown.decode() for part in ("━", "30/30", "loss 0.", "kB up", "finished"))


def test_overrides_reach_the_run(processes, blobs, tmp_path):
    file = write_toml(tmp_path / "x.toml", small(blobs))
    processes.start(
        "run", file, "--simulate", "--out", "out", "--set", "method.step=0.25", "--set", "rounds=3"
    ).succeed()
    assert tomllib.loads((tmp_path / "out/experiment.toml").read_text())["method"]["step"] == 0.25
    assert summary_in(tmp_path / "out")["rounds"] == 3


@pytest.mark.lowest
@pytest.mark.slow
def test_exit_status(processes, tmp_path):
    assert processes.start("--version").succeed().startswith("byzwire 0.")
    assert "absent.toml: cannot be read" in processes.refused("run", "absent.toml")
    assert "give --out" in processes.refused("run", "--resume")
    diverging = processes.start(
        "run", write_toml(tmp_path / "x.toml", quadratic(9)), "--set", "method.step=1e9"
    )
    assert diverging.wait() == 1 and "blew up" in diverging.output


@pytest.mark.parametrize(
    ("number", "group", "options"),
    [
        (signal.SIGINT, True, []),
        (signal.SIGTERM, False, []),
        (signal.SIGTERM, True, []),
        (signal.SIGINT, True, ["--simulate"]),
    ],
)
@pytest.mark.slow
def test_a_signal_checkpoints_first_and_leaves_no_process(processes, blobs, tmp_path, number, group, options):
    table, out = (
        small(blobs, "byz-dasha-page", "alie", **ENDLESS | {"checkpoint_every": 10**6}),
        tmp_path / "out",
    )
    run = processes.start("run", write_toml(tmp_path / "x.toml", table), "--out", out, *options)
    until(lambda: rounds_done(out) >= 10)
    children = psutil.Process(run.pid).children()
    assert len(children) == (0 if options else 6)
    (os.killpg if group else os.kill)(run.pid, number)
    assert run.wait() == 130 and not alive(children)
    summary = summary_in(out)
    assert summary["status"] == "interrupted"
    assert (out / f"checkpoints/server/round-{summary['rounds']:010d}.safetensors").exists()
    assert_resumes_bit_for_bit(processes, table, out, *options)


@pytest.mark.parametrize("method", ["byz-ef21-bc", "byz-vr-marina"])
@pytest.mark.slow
def test_a_killed_launcher_leaves_no_process_and_resumes_bit_for_bit(processes, blobs, tmp_path, method):
    table, out = small(blobs, method, "alie", **ENDLESS), tmp_path / "out"
    run = processes.start("run", write_toml(tmp_path / "x.toml", table), "--out", out)
    until(lambda: rounds_done(out) >= 25)
    children = psutil.Process(run.pid).children()
    run.kill()
    until(lambda: not alive(children))
    assert_resumes_bit_for_bit(processes, table, out)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_python_program_that_ends_takes_its_run_with_it(processes, blobs, tmp_path, number):
    write_toml(tmp_path / "x.toml", small(blobs, **ENDLESS))
    code = "import byzwire\ntry: byzwire.run('x.toml', 'out')\nexcept KeyboardInterrupt: print('caught')"
    program = processes.start("-c", code, command=sys.executable)
    until(lambda: rounds_done(tmp_path / "out") >= 10)
    children = psutil.Process(program.pid).children(recursive=True)
    os.killpg(program.pid, number)
    program.wait()
    until(lambda: not alive(children))
    assert len(children) == 8 and summary_in(tmp_path / "out")["status"] == "interrupted"
    assert ("caught" in program.output) == (number == signal.SIGINT)


@pytest.mark.slow
def test_a_folder_in_use_cannot_be_resumed(processes, blobs, tmp_path):
    processes.start("run", write_toml(tmp_path / "x.toml", small(blobs, **ENDLESS)), "--out", "out")
    until(lambda: rounds_done(tmp_path / "out") >= 5)
    assert "in use" in processes.refused("run", "--out", "out", "--resume")


@pytest.mark.parametrize("attack", ["stall", "flood"])
@pytest.mark.slow
def test_attacks_on_time_are_survived(processes, blobs, tmp_path, attack):
    file = write_toml(tmp_path / "x.toml", small(blobs, attack=attack, rounds=300, round_timeout=2))
    output = processes.start("run", file, "--out", "out").succeed()
    summary = summary_in(tmp_path / "out")
    assert summary["share_of_rounds"][:5] == [1] * 5 and summary["missed_replies"] > 500
    assert output.count("missed the deadline") == (2 if attack == "stall" else 0)


@pytest.mark.slow
def test_a_write_that_the_system_refuses_is_one_clear_error(processes, tmp_path):
    file = write_toml(tmp_path / "x.toml", quadratic(500_000, rounds=2))
    processes.start("run", file, "--out", "out").succeed()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5 * 10**6, 5 * 10**6))

    run = processes.start("run", file, "--out", "out", "--resume", "--set", "rounds=4", preexec_fn=limit)
    assert run.wait() == 1 and "error: cannot write out/checkpoints/server/round-" in run.output
    assert [path.name for path in (tmp_path / "out/checkpoints/server").iterdir()] == [
        "round-0000000002.safetensors"
    ]
    processes.start("run", file, "--out", "out", "--resume", "--set", "rounds=4").succeed()
    assert same_model(
        model_in(tmp_path / "out"), byzwire.run(quadratic(500_000, rounds=4), simulate=True).model
    )


def test_a_resume_of_a_folder_that_holds_no_run_is_refused(processes, tmp_path):
    assert "holds no run to continue" in processes.refused("run", "--out", "mistyped", "--resume")
    assert not (tmp_path / "mistyped").exists()


@pytest.mark.parametrize(("limit", "command"), [(resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")])
def test_what_cannot_fit_under_a_ulimit_is_refused(processes, tmp_path, limit, command):
    file = write_toml(tmp_path / "x.toml", quadratic(20_000_000))
    run = processes.start(
        "run", file, "--simulate", preexec_fn=lambda: resource.setrlimit(limit, (3 << 30,) * 2)
    )
    assert run.wait() == 2 and f"`ulimit {command}` leaves" in run.output


def test_the_summary_names_who_held_the_run_up_and_who_was_left_out(blobs):
    table = small(blobs)
    summary = byzwire.run(table, simulate=True).summary
    summary["seconds"] |= {"startup": 1, "total": 61}
    summary["seconds_waited_for"][2], summary["seconds_waited_for"][3] = 50, 4
    summary["left_out"], summary["share_of_rounds"][4] = [4], 0.9
    text = summary_text(summary, prepare(table).settings, blobs)
    assert (
        "held up by     worker 2 (50.0 s)\n" in text and "left out       worker 4 (3 of 30 rounds)\n" in text
    )
