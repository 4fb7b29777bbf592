"""Sites with loops of their own, on NumPy arrays."""

import json
import signal
import threading
import time
from urllib.request import urlopen

import numpy as np
import pytest
from safetensors.numpy import save_file

import byzwire
from byzwire.common.config.described import plan_of
from byzwire.deploy.keys import make_keys
from byzwire.proto.byzwire_pb2 import Description
from support.experiments import same_model, write_toml
from support.processes import PATIENCE, free_address, model_in, summary_in
from support.sites import FEDAVG, Run, descend, first_arrays, in_thread, pull, target

pytestmark = pytest.mark.lowest

FOUR = {"rounds": 12, "workers": 4}
DENSE = 4 * 3007
MESSAGE = 3007 // 4 + 13 * 4 + 40  # At two bits, with the scales and the fields around it.


def error_of(model):
    return np.square(model["w"] - target("w", model["w"].shape, 0)).mean()


def test_sites_end_with_the_saved_model_and_nothing_travels_dense():
    served = first_arrays()
    with Run(served, FOUR, evaluate=lambda model: {"loss": error_of(model), "b/0": model["b"][0]}) as run:
        sites = run.descend(range(4))
    summary, saved = run.result.summary, run.result.model
    assert all(same_model(model, saved) for model in [served, *(site.result() for site in sites)])
    assert summary["status"] == "finished" and summary["reason"] is None
    assert summary["loss"] == error_of(saved) < 0.02 and summary["b/0"] == saved["b"][0]
    assert [row["round"] for row in run.result.history] == [*range(13)] and run.result.history[0]["b/0"] == 1
    assert all(0 < site["loss"] < 0.05 for site in summary["reported"])
    assert max(summary["bytes"]["message"].values()) < 4 * (12 * MESSAGE + 1500)


@pytest.mark.parametrize("bits", [1, 2])
def test_it_converges_where_the_local_steps_do(bits):
    """Errors that never faded would wind up here, to a mean square of 1 at two bits and 1,000 at one."""
    link, goal = {"name": "low-bit", "bits": bits}, target("w", (300, 10), 0)
    table = {"rounds": 60, "workers": 1, "checkpoint_every": 99, "method": {"uplink": link, "downlink": link}}
    with Run(first_arrays(), table) as run, run.join(model := first_arrays(), 0) as site:
        while site.running:
            model["w"][:] = goal
            site.sync()
    assert error_of(model) < {1: 0.03, 2: 1e-5}[bits]


def test_with_identity_links_and_the_mean_it_is_fedavg():
    with Run(first_arrays(), FOUR | FEDAVG | {"rounds": 4}) as run:
        run.descend(range(4))
    shared = first_arrays()
    for _ in range(4):
        models = [{name: array.copy() for name, array in shared.items()} for _ in range(4)]
        for worker, model in enumerate(models):
            pull(model, worker)
        shared = {name: np.mean([model[name] for model in models], axis=0) for name in shared}
    for name, array in shared.items():
        np.testing.assert_allclose(run.result.model[name], array, atol=1e-6)


@pytest.mark.parametrize("attack", ["bit-flip", "gaussian", "huge", "nan", "malformed"])
def test_one_attacker_of_five_does_no_harm(attack):
    with Run(first_arrays(), FOUR | {"workers": 5}) as run:
        run.descend(range(4))
        run.descend([4], attack=attack)
    assert run.result.summary["status"] == "finished" and error_of(run.result.model) < 0.03


def test_a_site_with_other_values_gets_the_servers_on_entry():
    model = {name: array + 5 for name, array in first_arrays().items()}
    with Run(first_arrays(), {"rounds": 1, "workers": 1}) as run, run.join(model, 0) as site:
        assert same_model(model, first_arrays()) and (site.round, site.rounds, site.local_steps) == (0, 1, 30)
        assert [site.step() for _ in range(31)] == [True] * 29 + [False] * 2
    assert DENSE < run.result.summary["bytes"]["message"]["down"] < 2 * DENSE


@pytest.mark.parametrize(("late", "most"), [(3, 0), (18, DENSE)])
def test_a_late_site_replays_what_it_missed_unless_a_snapshot_is_cheaper(late, most):
    due, joined = threading.Event(), threading.Event()

    def hold(site):
        if site.round >= late and not joined.is_set():
            due.set()
            joined.wait(0.05)

    with Run(first_arrays(), {"rounds": 60, "workers": 5, "join_timeout": 0.5}) as run:
        run.descend(range(4), each_round=hold)
        assert due.wait(PATIENCE)
        first = []
        (site,) = run.descend([4], each_round=lambda site: first.append(site.round) or joined.set())
    assert same_model(site.result(), run.result.model) and first[0] > late
    replayed = 0 if most else first[0]
    down = run.result.summary["bytes"]["message"]["down"]
    assert down < (4 * 60 + 60 - first[0] + replayed) * MESSAGE + most + 5 * 1500


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_in_the_loop_leaves_at_once(error):
    def fail(site):
        if site.round == 2:
            raise error

    with Run(first_arrays(), FOUR) as run:
        run.descend(range(3))
        with pytest.raises(error):
            descend(run.address, 3, each_round=fail)
    assert run.result.summary["share_of_rounds"] == [1, 1, 1, 2 / 12]
    assert run.result.summary["seconds_waited_for"][3] < 5  # A lost connection is given 10 s.


def test_a_site_that_runs_out_of_data_sends_what_it_has_and_may_wait_for_the_model(caplog):
    def short(worker, waits):
        with run.join(model := first_arrays(), worker) as site:
            for _ in range(45):
                pull(model, worker)
                site.step()
            if waits:
                site.wait()
        return model

    with Run(first_arrays(), FOUR | {"workers": 5}) as run:
        run.descend(range(3))
        left, waited = run.submit(short, 3, False), run.submit(short, 4, True)
    assert run.result.summary["share_of_rounds"] == [1, 1, 1, 2 / 12, 2 / 12]
    assert same_model(waited.result(), run.result.model) and not same_model(left.result(), run.result.model)
    assert "worker 3 leaves after round 2 of 12" in caplog.text and "worker 4 leaves" not in caplog.text
    assert (
        run.result.summary["reason"] == "workers [3, 4] ran out of data, the first after 2 of the 12 rounds"
    )


def test_the_run_finishes_once_too_few_have_data():
    with Run(first_arrays(), FOUR) as run:
        sites = run.descend([0, 1])
        run.descend([2, 3], each_round=lambda site: site.round == 5)
    summary = run.result.summary
    assert (summary["status"], summary["rounds"]) == ("finished", 5)
    assert summary["reason"] == "workers [2, 3] ran out of data, the first after 5 of the 12 rounds"
    assert all(same_model(site.result(), run.result.model) for site in sites)


def test_an_array_that_the_loop_has_let_go_of_is_named(caplog):
    with (
        Run(first_arrays(), {"rounds": 2, "workers": 1}) as run,
        run.join(model := first_arrays(), 0) as site,
    ):
        weight, bias = model.values()
        while site.running:
            weight += 1
            bias = bias + 1
            site.sync()
    assert caplog.text.count("did not change in this site's first round: b. If") == 1


def test_a_tiny_model_travels_exactly_so_that_its_weights_may_differ_in_size():
    goal = 10.0 ** np.linspace(-4, 3, 30)
    with (
        Run({"w": np.zeros(30)}, {"rounds": 30, "workers": 1}) as run,
        run.join(model := {"w": np.zeros(30)}, 0) as site,
    ):
        while site.running:
            model["w"][:] = goal
            site.sync()
    np.testing.assert_allclose(model["w"], goal, 1e-6)


def test_a_local_nan_is_reported_and_not_sent():
    model = first_arrays()
    with Run(first_arrays(), {"rounds": 2, "workers": 1}) as run, run.join(model, 0) as site:
        model["w"] += 1
        model["b"][3] = np.nan
        with pytest.raises(byzwire.RunError, match="`b` holds NaN or Inf, so nothing was sent"):
            site.sync()
        assert same_model(model, first_arrays())
        assert [site.sync(), site.sync()] == [True, False]
    assert same_model(run.result.model, first_arrays()) and not run.result.summary["rejected_messages"]


def test_a_step_that_outlasts_the_timeout_is_waited_for():
    with Run(first_arrays(), FOUR | {"rounds": 2, "round_timeout": 0.4}) as run:
        run.descend(range(3))
        run.descend([3], each_round=lambda site: time.sleep(1.2 * site.round))
    assert run.result.summary["missed_replies"] == 0


def test_a_site_is_told_which_tensors_differ():
    wrong = {"w": np.zeros((10, 300), np.float32), "c": np.zeros(2), "steps": np.array(3)}
    with Run(first_arrays(), {"rounds": 1, "workers": 1}) as run:
        with pytest.raises(byzwire.InputError) as refusal:
            descend(run.address, 0, wrong)
        with pytest.raises(byzwire.InputError, match="unknown id"):
            descend(run.address, 1)
        run.descend([0])
    assert str(refusal.value).split(": ")[1].split("; ") == [
        "`w` has shape (10, 300) here, and (300, 10) on the server",
        "`b` is missing here",
        "`c` is trained here, but the server does not share it",
    ]


def test_a_site_with_another_servers_certificate_is_told_so(processes, experiment, tmp_path):
    for folder in ("keys", "others"):
        make_keys(tmp_path / folder, 4, [])
    address = processes.server(experiment, "--keys=keys")[1]
    with pytest.raises(byzwire.RunError, match=r"server\.crt here is not that server's certificate"):
        descend(address, 0, keys=tmp_path / "others", insecure=False, patience=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": {"name": "FILE:f"}},
        {"method": {"UPLINK": "FILE:f"}},
        {"defense": {"chain": ["FILE:f"]}},
        {"model": {"kind": "external", "init": "FILE"}},
        {"model": {"kind": "numpy", "factory": "FILE:f"}},
    ],
)
def test_a_site_touches_no_file_that_the_server_names(tmp_path, settings):
    (code := tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    text = json.dumps({"model": {"kind": "external"}} | settings).replace("FILE", str(code))
    with pytest.raises(byzwire.InputError, match="opens no file that the server names"):
        plan_of(Description(settings=text))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": {"name": "byz-ef21"}}, "need byz-diloco"),
        ({"method": {"optimizer": "sgd"}}, "method.optimizer: each site's own loop"),
        ({"method": {"schedule": "cosine"}}, "method.schedule: each site's own loop"),
        ({"attackers": {"attack": "alie"}}, "attack=NAME"),
    ],
)
def test_settings_that_own_loops_cannot_follow_are_refused(changes, message):
    with pytest.raises(byzwire.InputError, match=message):
        byzwire.serve(first_arrays(), FOUR | changes, listen="127.0.0.1:0", insecure=True)


def test_a_server_that_cannot_start_frees_its_port(tmp_path):
    (tmp_path / "summary.json").touch()
    address = free_address()
    for _ in range(2):
        with pytest.raises(byzwire.InputError, match="already holds"):
            byzwire.serve(first_arrays(), FOUR, listen=address, insecure=True, out=tmp_path)


@pytest.fixture(scope="module")
def undisturbed():
    with Run(first_arrays(), FOUR) as run:
        run.descend(range(4))
    return run.result


@pytest.fixture
def experiment(tmp_path):
    save_file(first_arrays(), tmp_path / "start.safetensors")
    return write_toml(
        tmp_path / "x.toml", FOUR | {"model": {"kind": "external", "init": "start.safetensors"}}
    )


@pytest.mark.slow
def test_the_loops_wait_while_the_server_is_killed_and_resumed(processes, experiment, undisturbed):
    server, address = processes.server(experiment, "--insecure")
    reached, killed = threading.Barrier(3), threading.Event()

    def pause(site):
        if site.round == 5:
            reached.wait(PATIENCE), killed.wait(PATIENCE)

    # Two have sent their replies to round 5 by then, or are about to, and two are in the middle of it.
    sites = [in_thread(descend, address, n, each_round=pause if n < 2 else lambda _: None) for n in range(4)]
    reached.wait(PATIENCE)
    server.kill()
    killed.set()
    processes.server(experiment, "--insecure", "--resume", listen=address)[0].succeed()
    out = processes.folder / "out"
    assert all(
        same_model(model, undisturbed.model) for model in [model_in(out), *(s.result() for s in sites)]
    )
    assert summary_in(out)["bytes"]["message"]["down"] < 4 * (13 * MESSAGE + 1500)


@pytest.mark.slow
def test_sites_that_restart_with_their_state_give_the_same_bits(processes, experiment, undisturbed):
    server, address = processes.server(experiment, "--insecure")
    reached, stopped, state = threading.Barrier(5), threading.Event(), processes.folder / "state"

    def crash(site):
        if site.round == 5:
            reached.wait(PATIENCE), stopped.wait(PATIENCE)
            raise ZeroDivisionError

    sites = [in_thread(descend, address, n, each_round=crash, state=state) for n in range(4)]
    reached.wait(PATIENCE)
    server.popen.send_signal(signal.SIGKILL)
    server.wait(), stopped.set()
    assert all(isinstance(site.exception(PATIENCE), ZeroDivisionError) for site in sites)
    sites = [in_thread(descend, address, n, state=state) for n in range(4)]
    processes.server(experiment, "--insecure", "--resume", listen=address)[0].succeed()
    assert all(same_model(site.result(PATIENCE), undisturbed.model) for site in sites)
    assert summary_in(processes.folder / "out")["bytes"]["message"]["down"] < 4 * (13 * MESSAGE + 3000)


class ListClient:
    """As Flower's examples give a module with BatchNorm: its state dict's values, without their names."""

    def __init__(self):
        self.configs, self.final = [], None

    def get_parameters(self, config):
        return [np.zeros(4, np.float32), np.zeros(2, np.float32), np.ones(2, np.float32), np.array(0)]

    def fit(self, parameters, config):
        self.configs.append(config)
        weight, mean, variance, count = parameters
        return [weight + 1, mean + 0.25, variance / 8, count + 5], 10**9, {"loss": 2, "note": "text"}

    def evaluate(self, parameters, config):
        self.final = parameters


def test_a_flower_clients_statistics_are_found_and_its_counter_stays_its_own():
    client = ListClient()
    with Run(client.get_parameters({}), {"rounds": 2, "workers": 1}) as run:
        byzwire.join_flower(client, run.address, id=0, insecure=True, config=lambda round: {"lr": round / 2})
    assert client.configs == [{"server_round": 1, "lr": 0.5}, {"server_round": 2, "lr": 1.0}]
    assert [array.ravel()[0] for array in client.final] == [3.25, 0.5, 1 / 64, 10]
    assert run.result.summary["reported"] == [{"loss": 2}]


def test_prometheus_and_a_report_show_a_run_of_sites(processes, tmp_path):
    metrics, scraped = free_address(), []

    def look(site):
        if site.round == 11:
            with urlopen(f"http://{metrics}/metrics", timeout=PATIENCE) as page:
                scraped.extend(page.read().decode().splitlines())

    def evaluate(model):
        return {"loss": error_of(model), "first bias": model["b"][0]}

    with Run(
        first_arrays(), FOUR | {"workers": 5}, metrics=metrics, evaluate=evaluate, out=tmp_path / "a"
    ) as run:
        run.descend([0], each_round=look), run.descend([1, 2, 3]), run.descend([4], attack="gaussian")
    samples = dict(line.rsplit(" ", 1) for line in scraped if not line.startswith("#"))
    *honest, attacker = (float(samples[f'byzwire_worker_suspicion{{worker="{n}"}}']) for n in range(5))
    assert attacker > 2 * max(honest) and 'byzwire_figure{name="first bias"}' in samples
    processes.start("report", "a").succeed()


@pytest.mark.parametrize("command", ["run", "compose"])
def test_a_command_that_would_start_workers_points_to_join(processes, experiment, command):
    assert "sites that call byzwire.join" in processes.refused(command, experiment, "--out=out")
