"""Far, thin and flaky links, long steps and proxies, over real gRPC. The result is that of the simulation."""

import asyncio
import re
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import byzwire
from byzwire.common.wire import frames, outbox
from byzwire.common.wire.channel import proxy_for, route_to
from byzwire.common.wire.grpc_options import Timing
from byzwire.server import deadlines
from byzwire.server.transport import listener
from byzwire.server.transport.staging import Staging
from byzwire.worker.steps import Steps
from support.experiments import quadratic, same_model, small, write_toml
from support.network import STREAM_ENDED, cluster_of, raw_call
from support.processes import free_address, model_in, summary_in
from support.proxy import Proxy

pytestmark = pytest.mark.anyio
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="sockets are tapped only on Linux")


async def assert_as_simulated(cluster, table):
    summary = await cluster.done
    await asyncio.gather(*cluster.tasks.values())
    assert summary["status"] == "finished" and summary["left_out"] == []
    assert summary["loss"] == byzwire.run(table, simulate=True).summary["loss"]
    return summary


@pytest.mark.parametrize("attack", [None, {"name": "gaussian", "scale": 100}])
@pytest.mark.slow
async def test_far_workers_are_waited_for_and_named(blobs, attack):
    table = small(blobs, attack=attack, rounds=2)
    async with cluster_of(table) as cluster, Proxy(cluster.server.port, rtt=1.1) as far:
        cluster.start([0, 1], far.address)
        cluster.start(range(2, 7))
        waited = (await assert_as_simulated(cluster, table))["seconds_waited_for"]
    assert min(waited[:2]) > max(waited[2:])


async def test_with_a_grace_attackers_gain_nothing_from_honest_workers_who_are_late(blobs):
    table = small(blobs, attack={"name": "gaussian", "scale": 100}, workers=5, grace=0, rounds=20)
    async with cluster_of(table) as cluster, Proxy(cluster.server.port, rtt=0.03) as far:
        cluster.start([0, 1], far.address)
        cluster.start(range(2, 5))
        await assert_as_simulated(cluster, table)


@pytest.mark.parametrize(("dim", "cut_after"), [(100, 2500), (900_000, 1_500_000)])
async def test_a_flaky_link_costs_no_round_and_no_bit(dim, cut_after):
    table = quadratic(dim, k=30, rounds=30 if dim == 100 else 2)
    async with cluster_of(table) as cluster, Proxy(cluster.server.port) as flaky:
        flaky.cut_after = cut_after
        cluster.start(range(3))
        cluster.start([3], flaky.address)
        await assert_as_simulated(cluster, table)
    assert flaky.connections > 2


async def test_a_proxy_that_cuts_every_chunk_is_named_as_the_cause():
    table = quadratic(300_000, workers=1, defense={}, round_timeout=1, join_timeout=0.5)
    async with cluster_of(table) as cluster, Proxy(cluster.server.port) as proxy:
        proxy.cut_after = 500_000
        cluster.start([0], proxy.address)
        summary = await cluster.done
    assert summary["status"] == "failed" and "client_max_body_size" in summary["reason"]


@linux_only
@pytest.mark.parametrize(("least_rate", "left_out"), [(10_000, []), (10**7, [3])])
async def test_a_transfer_that_moves_outlasts_the_timeout_and_a_trickle_does_not(
    monkeypatch, least_rate, left_out
):
    monkeypatch.setattr(deadlines, "LEAST_RATE", least_rate)
    monkeypatch.setattr(outbox, "_THINNEST_LINK", 2 * least_rate)
    table = quadratic(100_000, rounds=1, round_timeout=0.6)
    async with cluster_of(table) as cluster, Proxy(cluster.server.port, 400_000) as thin:
        cluster.start(range(3))
        cluster.start([3], thin.address)
        assert (await cluster.done)["left_out"] == left_out
        await cluster.tasks[3]


@pytest.mark.parametrize("budget", [10**10, 0])
async def test_all_workers_upload_at_once_whatever_the_memory(monkeypatch, budget):
    monkeypatch.setattr(listener, "machine_memory", lambda: budget)
    table = quadratic(800_000, rounds=1, workers=8)
    async with cluster_of(table) as cluster, Proxy(cluster.server.port, 4e6) as links:
        cluster.start(range(8), links.address)
        await cluster.until(lambda: all(member.session.assembly for member in cluster.rounds.members))
        await assert_as_simulated(cluster, table)


def test_staged_replies_stay_within_their_budget_and_leave_no_file(tmp_path):
    staging = Staging(100, tmp_path)
    first, second = staging.allocate(60), staging.allocate(60)
    assert isinstance(first.obj, np.ndarray) and not isinstance(second.obj, np.ndarray)
    second[:] = bytes(range(60))
    del first
    assert staging.free == 100 and bytes(second) == bytes(range(60)) and not list(tmp_path.iterdir())


async def test_a_long_link_has_many_chunks_under_way():
    table = quadratic(3_000_000, rounds=1, workers=1, defense={})
    async with cluster_of(table) as cluster, Proxy(cluster.server.port, rtt=0.3) as far:
        cluster.start([0], far.address)
        await cluster.done
    assert min(far.most_under_way.values()) > 4 * frames.CHUNK_BYTES


def hold_step(client, round):
    """The step of that round lasts until the event is set, as a user's code might in a process of its own."""
    participant, client.steps = client.participant, Steps()
    release, answer = threading.Event(), participant.algorithm.answer
    participant.is_steady = lambda _: False
    participant.algorithm.answer = lambda asked: (asked.round != round or release.wait(60)) and answer(asked)
    return release


@pytest.mark.parametrize("flaky", [False, True])
async def test_a_step_may_take_longer_than_the_timeout(flaky):
    table = quadratic(10, rounds=3, round_timeout=0.5)
    async with cluster_of(table) as cluster, Proxy(cluster.server.port) as link:
        cluster.start(range(3))
        cluster.start([3], link.address)
        release = hold_step(cluster.clients[3], 1)
        await cluster.until(lambda: cluster.rounds.round == 1 and cluster.rounds.members[3].asked)
        for _ in range(3):
            await asyncio.sleep(0.5)
            if flaky:
                link.cut()
        release.set()
        await assert_as_simulated(cluster, table)


@pytest.mark.parametrize(("workers", "round"), [(range(7), 0), ([0, 1, 2, 3, 4, 6], 1)])
async def test_a_grace_bounds_a_long_step_in_the_first_round_too_and_beside_an_absent_worker(workers, round):
    table = quadratic(10, workers=7, rounds=2, grace=0.1, round_timeout=0.5, join_timeout=1)
    async with cluster_of(table) as cluster:
        cluster.start(workers)
        release = hold_step(cluster.clients[6], round)
        try:
            async with asyncio.timeout(20):
                assert 6 in (await cluster.done)["left_out"]
        finally:
            release.set()


async def test_a_worker_that_is_in_a_long_step_when_the_run_ends_hears_of_it():
    async with cluster_of(quadratic(10, rounds=2, grace=0.1)) as cluster:
        cluster.start(range(4))
        release = hold_step(cluster.clients[3], 1)
        try:
            assert (await cluster.done)["left_out"] == [3]
            await cluster.tasks[3]
        finally:
            release.set()


async def test_a_worker_whose_connection_is_lost_as_the_run_ends_hears_of_it():
    async with cluster_of(quadratic(10, rounds=2)) as cluster, Proxy(cluster.server.port, rtt=0.2) as link:
        cluster.start(range(4), link.address)
        await cluster.until(lambda: cluster.coordinator.status)
        link.cut()
        await asyncio.gather(cluster.done, *cluster.tasks.values())
    assert link.connections == 8


@pytest.mark.parametrize("signal", [frames.WORKING, frames.ACK])
async def test_a_flood_of_signals_is_rejected(signal):
    async with (
        cluster_of(quadratic(10), Timing(farewell=0.2)) as cluster,
        raw_call(cluster.address, 3) as call,
    ):
        with suppress(*STREAM_ENDED):
            for frame in [cluster.hello(3), *[signal] * 20]:
                await call.write(frame)
        await cluster.until(lambda: cluster.rounds.rejected == 8)
        assert not cluster.rounds.members[3].connection


@pytest.fixture
def proxy_variable(monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy", "https_proxy", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return monkeypatch.setenv


@pytest.mark.parametrize("name", ["https_proxy", "HTTPS_PROXY"])
async def test_a_site_gets_out_through_its_proxy(blobs, proxy_variable, name):
    async with cluster_of(small(blobs)) as cluster, Proxy(cluster.server.port, tunnels=True) as proxy:
        proxy_variable(name, f"http://site:secret@{proxy.address}")
        cluster.start(range(6))
        cluster.start([6], "ps.example:7700")
        await assert_as_simulated(cluster, small(blobs))
    [request] = proxy.requests
    assert request.startswith("CONNECT ps.example:7700 ") and "Basic c2l0ZTpzZWNyZXQ=" in request


def test_loopback_and_no_proxy_go_straight_and_no_password_is_shown(proxy_variable):
    proxy_variable("https_proxy", "site:secret@127.0.0.1:3128")
    proxy_variable("no_proxy", ".lan.example")
    for address in ("127.0.0.2:1", "[::1]:1", "LocalHost:1", "0.0.0.0:1", "ps.lan.example:1"):
        assert proxy_for(address) is None
    assert route_to("ps.example:1") == "ps.example:1, through the proxy 127.0.0.1:3128"


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
@pytest.mark.slow
def test_a_run_through_nginx_as_the_docs_set_it_up(processes, tmp_path):
    table = quadratic(600_000, rounds=3)
    file, front = write_toml(tmp_path / "x.toml", table), free_address()
    processes.start("keys", file, "--out", "keys", "--host", "ps.example").succeed()
    server, address = processes.server(file, "--keys", "keys")
    site = re.search(r"```nginx\n(.*?)```", (Path(__file__).parents[2] / "docs/links.md").read_text(), re.S)[
        1
    ]
    for theirs, ours in [("443", front), ("127.0.0.1:7700", address), ("/etc/byzwire", str(tmp_path))]:
        site = site.replace(f" {theirs}", f" {ours}").replace(f"//{theirs}", f"//{ours}")
    folders = "".join(
        f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} "
        f"http {{ access_log off; {folders} {site} }}"
    )
    processes.start("-p", tmp_path, "-c", "nginx.conf", "-e", "stderr", command="nginx")
    processes.worker(file, front, range(4), "--keys", "keys").succeed()
    assert "disconnected" not in server.succeed() and summary_in(tmp_path / "out")["left_out"] == []
    assert same_model(model_in(tmp_path / "out"), byzwire.run(table, simulate=True).model)
