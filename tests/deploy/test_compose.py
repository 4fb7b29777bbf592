"""`byzwire compose`, as far as it needs no engine."""

import stat
import tomllib

import pytest
import yaml
from write_docker_demo import write_demo

import byzwire
from byzwire.common.errors import InputError
from byzwire.deploy.bandwidth import parse_rates
from byzwire.deploy.setup import deal_keys
from support.experiments import same_model, small, write_blobs, write_toml
from support.monitoring import DOCKER


def test_the_ready_project_is_what_the_generator_writes(tmp_path):
    write_demo(tmp_path / "demo")
    written = [path for path in (tmp_path / "demo").rglob("*") if path.is_file()]
    assert len(written) == 8
    for path in written:
        assert path.read_text() == (DOCKER / path.relative_to(tmp_path / "demo")).read_text(), (
            "make docker-demo"
        )


@pytest.mark.lowest
def test_a_project_holds_its_files_and_repeats_the_experiment(processes, tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
    data = {"train": write_blobs(tmp_path / "a/$x: y"), "test": write_blobs(tmp_path / "b/$x: y", seed=1)}
    table = small(None, attack={"name": "stall", "seconds": 0}, data=data)
    processes.start("compose", write_toml(tmp_path / "x.toml", table), "--out", "p").succeed()
    inside = tomllib.loads(
        (tmp_path / "p/project/experiment.toml").read_text().replace('"/', f'"{tmp_path}/p/')
    )
    assert inside["data"]["train"] != inside["data"]["test"]
    assert same_model(byzwire.run(inside, simulate=True).model, byzwire.run(table, simulate=True).model)
    assert stat.S_IMODE((tmp_path / "p").stat().st_mode) == 0o700

    services = yaml.safe_load((tmp_path / "p/compose.yaml").read_text())["services"]
    attacks = [services[f"worker-{worker}"]["environment"].get("BYZWIRE_ATTACK") for worker in range(7)]
    assert attacks == [None] * 5 + ['{ name = "stall", seconds = 0.0 }'] * 2
    ports = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert ports.keys() == {"prometheus", "grafana"}
    assert all(port.startswith("127.0.0.1:") for (port,) in ports.values())
    assert "not an empty folder" in processes.refused("compose", "x.toml", "--out", "p")


def test_what_cannot_run_is_refused_before_anything_is_written(processes, tmp_path):
    write_toml(tmp_path / "x.toml", small(None, data={"features": 12, "classes": 2}))
    assert "name each worker's file" in processes.refused("compose", "x.toml", "--out", "p")
    assert "part-0: cannot be read" in processes.refused(
        "compose", "x.toml", "--out", "p", "--data", "part-{id}"
    )
    assert not (tmp_path / "p").exists()


def test_rates():
    assert parse_rates("100 Mbit/s", "") == (10**8, 10**8)
    assert parse_rates("1.5gbit/64kbit", "") == (15 * 10**8, 64000)
    for text in ("100", "100mb", "1kbit", "1gbit/1gbit/1gbit", "1mbit; reboot", ""):
        with pytest.raises(InputError, match="write a rate"):
            parse_rates(text, "--server-rate")


def test_keys_are_dealt_once_and_a_revoked_token_stays_revoked(tmp_path):
    for name in ("server", "worker-0", "worker-1"):
        (tmp_path / name).mkdir()
    deal_keys(tmp_path, 2)
    token = (tmp_path / "server/worker-1.token").read_text()
    (tmp_path / "server/worker-1.token").unlink()
    deal_keys(tmp_path, 2)
    assert not (tmp_path / "server/worker-1.token").exists()
    assert {path.name for path in (tmp_path / "worker-1").iterdir()} == {"server.crt", "worker-1.token"}
    assert (tmp_path / "worker-1/worker-1.token").read_text() == token
