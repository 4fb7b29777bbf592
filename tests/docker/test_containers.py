"""Real containers. `make test-docker` runs these, and they skip where there is no engine."""

import os
import re
import shutil

import pytest

import byzwire
from byzwire.cli import demo
from support import compose
from support.compose import Project, patiently, run
from support.experiments import make_blobs, quadratic, small, write_libsvm, write_toml
from support.monitoring import DOCKER, await_data, query, steady_queries, values
from support.processes import summary_in

pytestmark = pytest.mark.skipif(not compose.has_engine(), reason="there is no Docker engine")

HEADERS = 14 + 20 + 32  # Ethernet, IP, and TCP with timestamps.
ONE_PERCENT = {"name": "top-k", "ratio": 0.01}


def workers(count):
    return [f"worker-{worker}" for worker in range(count)]


@pytest.fixture(scope="module", autouse=True)
def image():
    compose.build_image()


@pytest.fixture
def prometheus_image(tmp_path):
    """With a base image of one's own, nothing is pulled: this machine's Prometheus is put on top of it."""
    if "BASE_IMAGE" not in os.environ:
        return {}
    shutil.copy(shutil.which("prometheus"), tmp_path)
    (tmp_path / "Dockerfile").write_text(
        f"FROM {os.environ['BASE_IMAGE']}\nCOPY prometheus /bin/\nRUN install -d -o nobody /prometheus\n"
        'USER nobody\nENTRYPOINT ["prometheus"]\n'
        'CMD ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]\n'
    )
    run("docker", "build", "-t", "byzwire-test-prometheus", tmp_path)
    return {"PROMETHEUS_IMAGE": "byzwire-test-prometheus"}


@pytest.fixture
def project_of(processes, tmp_path):
    def write(table, *options, name="project", **variables):
        file = write_toml(tmp_path / "x.toml", table)
        processes.start("compose", file, "--out", name, *options).succeed()
        return Project(tmp_path / name, **variables)

    return write


def published(url):
    enter = ["nsenter", f"--net={os.environ['DOCKER_NETNS']}"] if "DOCKER_NETNS" in os.environ else []
    return run(*enter, "curl", "--noproxy", "*", "--silent", "--max-time", 30, url)


def test_the_demo_outlasts_a_kill_a_restart_and_a_cut(prometheus_image, tmp_path):
    with Project(DOCKER, BYZWIRE_PACE="0.15", PROMETHEUS_PORT="0", **prometheus_image) as project:
        project("up", "--detach", "--no-build", "prometheus", *workers(16))
        patiently(lambda: project.rounds_done() > 30)
        assert project.inside("worker-15", "ls", "/keys").split() == ["server.crt", "worker-15.token"]
        for service in ("server", "worker-15"):
            assert "Uid:\t10001\t" in project.inside(service, "cat", "/proc/1/status")
            assert not project.inspect(service)["HostConfig"]["PortBindings"]
            assert project.inside(service, "sh", "-c", "touch /kernels/x 2>&1 || true").endswith(
                "file system\n"
            )
            compiled = project.inside(service, "sh", "-c", "find /tmp/kernels -name '*.nbc' | wc -l")
            assert compiled == project.inside(service, "sh", "-c", "find /kernels -name '*.nbc' | wc -l")

        address = project("port", "prometheus", 9090).strip()
        assert address.startswith("127.0.0.1:")
        await_data(address, steady_queries(), published)
        suspects = query(address, "topk(3, byzwire_worker_suspicion)", published)
        assert {series["metric"]["worker"] for series in suspects} == {"13", "14", "15"}

        link = f"{project.name}_training", project.container("worker-5")
        run("docker", "network", "disconnect", *link)
        reached = project.rounds_done()
        patiently(lambda: project.rounds_done() > reached + 40)
        patiently(lambda: query(address, "byzwire_workers_present == 15", published))
        run("docker", "network", "connect", *link)
        patiently(lambda: query(address, "byzwire_workers_present == 16", published))
        run("docker", "kill", project.container("worker-2"))
        project("restart", "--no-deps", "server")

        survivors = ["server", *(name for name in workers(16) if name != "worker-2")]
        assert project.exit_codes(survivors) == [0] * 16
        assert query(address, "max_over_time(byzwire_rounds_total[1m]) == 600", published)
        assert "resuming from round" in project("logs", "server")
        summary = summary_in(project.results(tmp_path / "run"))
    local = byzwire.run(demo.FILE, simulate=True).summary
    shares = summary["share_of_rounds"]
    print(f"\naccuracy {summary['test_accuracy']:.4f} against {local['test_accuracy']:.4f}; shares {shares}")
    assert summary["status"] == "finished" and summary["rounds"] == local["rounds"]
    assert summary["test_accuracy"] == pytest.approx(local["test_accuracy"], abs=0.015)
    assert shares[2] < shares[5] < shares[0] and min(shares[13:]) > 0.9


@pytest.mark.parametrize(("dim", "rounds", "pace"), [(650, 60, "0.4"), (10**6, 12, "1")])
def test_socket_bytes_agree_with_the_interface(project_of, dim, rounds, pace):
    table = quadratic(dim, rounds=10**6, eval_every=1) | {
        "method": {"uplink": ONE_PERCENT, "downlink": ONE_PERCENT}
    }
    with project_of(table, BYZWIRE_PACE=pace) as project:
        project("up", "--detach", *workers(4))
        patiently(lambda: project.rounds_done() > 1)
        first = project.count_bytes()
        patiently(lambda: project.rounds_done() > rounds)
        last = project.count_bytes()

    def grown(name, **labels):
        return values(last["metrics"], name, **labels)[0] - values(first["metrics"], name, **labels)[0]

    for way in ("up", "down"):
        size, packets = (after - before for before, after in zip(first[way], last[way], strict=True))
        message, socket = (
            grown("byzwire_bytes_total", layer=x, direction=way) for x in ("message", "socket")
        )
        row = [
            n / 4 / grown("byzwire_rounds_total") for n in (message, socket, size, size - HEADERS * packets)
        ]
        print(f"\nd = {dim}, {way}: message, socket, interface, less headers:", *(f"{n:,.1f}" for n in row))
        assert size - HEADERS * packets == pytest.approx(socket, rel=0.02)


def test_private_data_and_capped_links(project_of, tmp_path):
    features, labels = make_blobs(rows=400)
    for worker in range(3):
        write_libsvm(tmp_path / f"$part {worker}", features[worker:300:3], labels[worker:300:3])
    data = {
        "features": 12,
        "classes": 2,
        "test": write_libsvm(tmp_path / "test", features[300:], labels[300:]),
    }
    table = small(None, workers=3, rounds=40, data=data, defense={"tolerate": 0})
    caps = "--server-rate", "2mbit/1mbit", "--worker-rate", "500kbit"
    with project_of(table, "--data", "$part {id}", *caps, BYZWIRE_PACE="0.25") as project:
        project("up", "--detach", *workers(3))
        patiently(project.rounds_done)
        assert project.inside("worker-1", "ls", "/private", "/project").split("\n")[1::3] == [
            "$part 1",
            "experiment.toml",
        ]
        status = project.inside("worker-1", "cat", "/proc/1/status")
        assert "Uid:\t10001\t10001\t10001" in status and f"CapPrm:\t{0:016}" in status
        for service, rates in [
            ("server", {"eth0": "2Mbit", "arrivals": "1Mbit"}),
            ("worker-1", {"eth0": "500Kbit", "arrivals": "500Kbit"}),
        ]:
            queues = run(
                "nsenter", "--net", "--target", project.inspect(service)["State"]["Pid"], "tc", "qdisc"
            )
            assert dict(re.findall(r"tbf .* dev (\w+) .* rate (\w+)", queues)) == rates
        assert project.exit_codes(["server", *workers(3)]) == [0] * 4
        assert summary_in(project.results(tmp_path / "run"))["test_accuracy"] > 0.8


def test_a_restart_does_not_replace_a_diverged_result(project_of, tmp_path):
    table = quadratic(20, rounds=5000, workers=1, defense={"tolerate": 0}, method={"step": 1000})
    with project_of(table) as project:
        project("up", "--detach", "worker-0")
        patiently(lambda: "this run has diverged" in project("logs", "server"))
        assert summary_in(project.results(tmp_path / "run"))["status"] == "diverged"
