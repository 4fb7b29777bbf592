import json
import shutil
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from byzwire.cli import demo
from byzwire.common.config.reading import read_toml
from byzwire.runtime.simulation import Simulation
from byzwire.server.monitoring.suspicion import Suspicion
from support.experiments import prepare, quadratic, small, write_toml
from support.monitoring import DOCKER, await_data, needs_prometheus, scrape, steady_queries, values
from support.processes import free_address, rounds_done, until
from support.rig import coordinator_of

pytestmark = pytest.mark.lowest


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_prometheus
def test_the_alert_rules():
    promtool("check", "config", DOCKER / "prometheus/prometheus.yml")
    promtool("check", "rules", DOCKER / "prometheus/rules.yml")
    promtool("test", "rules", Path(__file__).with_name("alerts.yml"))


@pytest.fixture
def live(processes, blobs, tmp_path):
    """The addresses of the metrics of a server, and of its workers, two of whom send NaN."""
    table = small(blobs, attack="nan", rounds=10**8, eval_every=5, data={"train": blobs, "holdout": 0.2})
    file, ours, theirs = write_toml(tmp_path / "x.toml", table), free_address(), free_address()
    _, address = processes.server(file, "--insecure", "--metrics", ours, "--pace", "0.01")
    processes.worker(file, address, range(7), "--insecure", "--metrics", theirs)
    until(lambda: rounds_done(tmp_path / "out") >= 40)
    return ours, theirs


def test_the_metrics_add_up(live):
    theirs, text = scrape(live[1]), scrape(live[0])
    rounds = values(text, "byzwire_rounds_total")[0]
    slack = {"rel": 0.2}  # The run goes on during a scrape.
    for labels in [
        {"layer": layer, "direction": way} for layer in ("message", "socket") for way in ("up", "down")
    ]:
        parts = values(text, "byzwire_worker_bytes_total", **labels)
        assert len(parts) == 7 and [sum(parts)] == pytest.approx(
            values(text, "byzwire_bytes_total", **labels), **slack
        )
    sent = values(theirs, "byzwire_client_bytes_total", worker="0", direction="up")
    assert sent == pytest.approx(
        values(text, "byzwire_worker_bytes_total", worker="0", layer="message", direction="up"), **slack
    )
    rejections = values(text, "byzwire_worker_rejections_total", reason="not_finite")
    assert rejections[:5] == [0] * 5 and min(rejections[5:]) > 0
    assert values(text, "byzwire_workers_needed") == [5]
    assert values(text, "byzwire_round_duration_seconds_count") == pytest.approx([rounds], **slack)
    assert values(text, "byzwire_worker_reply_latency_seconds_count", worker="0") == pytest.approx(
        [rounds], **slack
    )
    assert all(
        values(text, "byzwire_phase_seconds_total", phase=p)[0] > 0
        for p in ("waiting", "decoding", "aggregating", "encoding")
    )


@needs_prometheus
@pytest.mark.slow
def test_prometheus_answers_every_query_of_the_dashboard(live, processes, tmp_path):
    for address in live:
        promtool("check", "metrics", text=scrape(address))
    folder = shutil.copytree(DOCKER / "prometheus", tmp_path / "prometheus")
    config = folder / "prometheus.yml"
    config.write_text(config.read_text().replace("server:9100", live[0]).replace("5s", "1s"))
    # One process hosts all the ids here, and the configuration would have them collide.
    config.write_text(config.read_text().replace("|direction\n", "|direction|worker\n").replace("20", "40"))
    (folder / "workers.json").write_text(json.dumps([{"targets": [live[1]]}]))
    address = free_address()
    processes.start(f"--config.file={config}", f"--web.listen-address={address}", command="prometheus")
    await_data(address, [*steady_queries(), 'ALERTS{alertname="ByzwireRejections", worker="6"}'])


@pytest.mark.slow
def test_the_health_check_is_the_standard_one(processes, blobs, tmp_path):
    file = write_toml(tmp_path / "x.toml", small(blobs))
    processes.start("keys", file, "--out", "keys").succeed()
    server, address = processes.server(file, "--keys", "keys")
    credentials = grpc.ssl_channel_credentials((tmp_path / "keys/server.crt").read_bytes())
    with grpc.secure_channel(address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(), 60, wait_for_ready=True
        )
    assert answer.status == answer.SERVING
    assert processes.start("health", "--server", address, "--keys", "keys").succeed() == "serving\n"
    server.kill()
    assert processes.start("health", "--server", address, "--keys", "keys").wait() == 1


def suspicion_through(table):
    history = []
    with coordinator_of(
        experiment := prepare(table), lambda coordinator: history.append(coordinator.suspicion.scores.copy())
    ) as coordinator:
        coordinator.suspicion = Suspicion(table["workers"])
        Simulation(coordinator, experiment).run()
    return np.array(history)


@pytest.mark.parametrize("attack", ["bit-flip", "label-flip", "ipm", {"name": "ipm", "z": 10}])
def test_the_attackers_are_the_top_suspects(attack):
    scores = suspicion_through(read_toml(demo.FILE) | {"attackers": {"count": 3, "attack": attack}})[10:]
    assert (scores[:, 13:].min(axis=1) > scores[:, :13].max(axis=1)).all()


@pytest.mark.parametrize("scale", [1e-300, 1, 1e307])
def test_suspicion_is_the_same_at_any_scale_and_zero_where_all_agree(scale):
    rows = np.random.default_rng(0).normal(1, 0.3, (9, 100)) * np.array([1] * 7 + [-1, 1])[:, None]
    scaled, plain = Suspicion(9), Suspicion(9)
    scaled.update(scale * rows, list(range(8)))
    plain.update(rows, list(range(8)))
    np.testing.assert_allclose(scaled.scores, plain.scores, atol=1e-6)
    assert plain.scores[:7].max() < 4 and plain.scores[7:].tolist() == [20, 0]
    same = quadratic(5000, workers=5) | {"model": {"kind": "quadratic", "dim": 5000, "spread": 0}}
    assert not suspicion_through(same).any()
