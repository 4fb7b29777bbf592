"""The gRPC server against real streams, all in the test's own process."""

import asyncio
import ctypes
import sys
import threading
from contextlib import AsyncExitStack, suppress

import grpc
import pytest

import byzwire
from byzwire import InputError, RunError
from byzwire.common.storage.results import read_history
from byzwire.common.wire.grpc_options import Timing
from byzwire.proto.byzwire_pb2 import Down, Up
from byzwire.runtime.workers import make_workers
from byzwire.server import policy
from byzwire.server.monitoring import evaluator
from byzwire.server.transport.authentication import Authenticator
from byzwire.server.transport.listener import Listener
from byzwire.worker.attacks import ATTACKS
from byzwire.worker.client import Client
from byzwire.worker.connection import Route
from support.experiments import prepare, quadratic, small
from support.network import STREAM_ENDED, cluster_of, raw_call, token_of
from support.proxy import Proxy

ENDLESS = 10**8
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="sockets are tapped only on Linux")


pytestmark = pytest.mark.anyio


@linux_only
@pytest.mark.parametrize(("dim", "k", "rounds"), [(68, 6, 200), (400_000, 4000, 5)])
async def test_socket_bytes_agree_with_a_counting_proxy(dim, k, rounds):
    async with cluster_of(quadratic(dim, k=k, rounds=rounds)) as cluster, Proxy(cluster.server.port) as proxy:
        cluster.start(range(4), proxy.address)
        counted = (await cluster.done)["bytes"]
    assert counted["socket"] == pytest.approx({"up": proxy.up, "down": proxy.down}, rel=0.01)
    assert all(counted["message"][way] < counted["socket"][way] for way in ("up", "down"))


async def test_strangers_get_nowhere_and_disturb_nothing(blobs):
    table = small(blobs)
    async with cluster_of(table) as cluster:
        cluster.start(range(6))
        await cluster.until(lambda: sum(bool(member.connection) for member in cluster.rounds.members) == 6)
        for worker, token in [
            (0, "wrong"),
            (0, token_of(1)),
            (0, ""),
            (6, token_of(0)),
            (7, None),
            (-1, None),
            ("x", None),
        ]:
            async with raw_call(cluster.address, worker, token) as call:
                assert await call.code() == grpc.StatusCode.UNAUTHENTICATED
        cluster.start([6])
        summary = await cluster.done
    expected = byzwire.run(table, simulate=True).summary
    assert (summary["loss"], summary["bytes"]["message"]) == (expected["loss"], expected["bytes"]["message"])


async def test_a_revoked_worker_is_thrown_out_and_stays_out(blobs):
    revoked = set()

    def token(worker):
        if worker in revoked:
            raise InputError("no such file")
        return token_of(worker)

    async with cluster_of(small(blobs, rounds=ENDLESS), token=token) as cluster:
        cluster.start(range(7))
        await cluster.more_rounds(3)
        revoked.add(4)
        with pytest.raises(InputError, match="revoked token"):
            await cluster.tasks[4]
        await cluster.more_rounds(2)
        before = cluster.rounds.members[4].aggregated
        await cluster.more_rounds(10)
        assert cluster.rounds.members[4].aggregated == before


async def test_the_first_round_does_not_wait_for_a_revoked_worker(blobs):
    def token(worker):
        if worker == 6:
            raise InputError("no such file")
        return token_of(worker)

    async with cluster_of(small(blobs, join_timeout=10**6), token=token) as cluster:
        cluster.start(range(6))
        assert (await cluster.done)["share_of_rounds"] == [1] * 6 + [0]


async def test_a_new_connection_replaces_a_stale_one(blobs):
    async with cluster_of(small(blobs, rounds=ENDLESS)) as cluster:
        cluster.start(range(7))
        await cluster.more_rounds(3)
        stale = cluster.tasks[2]
        cluster.start([2])
        with pytest.raises(RunError, match="another process has connected as worker 2"):
            await stale
        before = cluster.rounds.members[2].aggregated
        await cluster.until(lambda: cluster.rounds.members[2].aggregated > before + 10)


async def test_a_worker_with_other_settings_is_told_which_and_unseats_nobody(blobs):
    async with cluster_of(small(blobs, rounds=ENDLESS)) as cluster:
        cluster.start(range(7))
        await cluster.more_rounds(3)
        other = make_workers(prepare(small(blobs, model={"intercept": False})), [2])[0]
        with pytest.raises(InputError, match=r"model\.intercept is true on the server.*dim is 13 .* and 12"):
            await Client(other, Route(cluster.address, token_of(2))).run()
        assert (await cluster.stop())["missed_replies"] == 0


async def test_a_worker_takes_the_span_of_its_schedule_from_the_server():
    table = quadratic(20) | {"method": {"name": "byz-dasha-page", "schedule": "cosine"}}
    async with cluster_of(table) as cluster:
        cluster.start(range(3))
        other = make_workers(prepare(table | {"rounds": 500}), [3])[0]
        await Client(other, Route(cluster.address, token_of(3))).run()
        assert (await cluster.done)["loss"] == byzwire.run(table, simulate=True).summary["loss"]


async def test_a_late_worker_joins_a_run_in_progress(blobs):
    async with cluster_of(small(blobs, rounds=ENDLESS, join_timeout=0.5)) as cluster:
        cluster.start(range(6))
        await cluster.more_rounds(3)
        cluster.start([6])
        await cluster.until(lambda: cluster.rounds.members[6].aggregated > 10)
        assert (await cluster.stop())["rejected_messages"] == 0


async def test_grace_leaves_a_staller_behind_where_the_timeout_would_not(blobs):
    table = small(
        blobs, attack={"name": "stall", "seconds": 0.5}, rounds=ENDLESS, grace=0.01, round_timeout=1000
    )
    async with cluster_of(table) as cluster:
        cluster.start(range(7))
        await cluster.until(lambda: cluster.rounds.members[6].aggregated >= 3)
        summary = await cluster.stop()
    assert summary["share_of_rounds"][6] < 0.5 and summary["rejected_messages"] == 0


async def test_three_of_ten_who_leave_do_not_halt_the_default_chain(blobs):
    table = small(blobs, rounds=ENDLESS, workers=10, defense={"tolerate": 3})
    async with cluster_of(table, Timing(reconnect=0.2)) as cluster:
        cluster.start(range(10))
        await cluster.more_rounds(2)
        for worker in range(3):
            cluster.tasks[worker].cancel()
        await cluster.more_rounds(10)
        assert (await cluster.stop())["left_out"] == [0, 1, 2]


async def test_below_its_quorum_the_run_waits_for_workers_to_come_back(blobs):
    async with cluster_of(small(blobs, rounds=ENDLESS)) as cluster:
        cluster.start(range(7))
        await cluster.more_rounds(3)
        for task in cluster.tasks.values():
            task.cancel()
        await cluster.until(lambda: not any(member.connection for member in cluster.rounds.members))
        cluster.start(range(7))
        await cluster.more_rounds(10)
        assert (await cluster.stop())["status"] == "interrupted"


async def test_a_worker_in_a_long_step_outlives_the_keepalive_and_a_frozen_one_does_not(blobs):
    timing = Timing(ping_every=0.2, ping_timeout=1.0, reconnect=0.2)
    async with (
        cluster_of(small(blobs, rounds=ENDLESS), timing) as cluster,
        Proxy(cluster.server.port) as proxy,
    ):
        cluster.start(range(6))
        cluster.start([6], proxy.address)
        await cluster.more_rounds(3)
        members = cluster.rounds.members
        connections = [member.connection for member in members]
        proxy.frozen = True
        ctypes.PyDLL(None).sleep(3)  # Holds the GIL, as a long kernel does.
        await cluster.more_rounds(3)
        assert [member.connection for member in members] == [*connections[:6], None]


@pytest.mark.slow
async def test_a_vector_that_takes_longer_than_a_ping_may_does_not_drop_a_slow_link():
    table, timing = (
        quadratic(1_500_000, workers=1, defense={}, rounds=1),
        Timing(ping_every=0.2, ping_timeout=2),
    )
    async with cluster_of(table, timing) as cluster, Proxy(cluster.server.port, 1.5e6) as proxy:
        cluster.start([0], proxy.address)
        await cluster.until(lambda: cluster.rounds.round or proxy.connections > 1)
        assert proxy.connections == 1


@linux_only
async def test_a_worker_that_answers_without_reading_is_evicted():
    table = quadratic(200_000, "byz-ef21", k=1, rounds=ENDLESS)
    async with cluster_of(table) as cluster, raw_call(cluster.address, 3) as call:
        cluster.start(range(3))
        await call.write(cluster.hello(3))
        member, uplink = cluster.rounds.members[3], cluster.experiment.plan.context.uplink
        await cluster.until(lambda: member.asked)
        zeros = 0 * cluster.rounds.algorithm.state.x
        with suppress(*STREAM_ENDED):
            while member.connection and member.accepted < 500:
                asked = member.asked
                change = {"encoding": "TOP_K", "data": uplink.encode(uplink.contract(zeros, 3, 0))}
                reply = {"overwrite": True, "data": zeros.tobytes()} if asked.snapshot else change
                await call.write(Up(reply={"round": asked.round, **reply}).SerializeToString())
                await cluster.until(
                    lambda asked=asked: not member.connection or member.asked not in (None, asked)
                )
        assert 8 <= member.accepted < 500 and cluster.rounds.rejected == 0
        await cluster.more_rounds(3)


async def test_stallers_inside_long_replies_keep_nobody_from_uploading():
    table = quadratic(600_000, rounds=3, workers=7, defense={"tolerate": 2})
    async with cluster_of(table, Timing(reconnect=0.1)) as cluster, AsyncExitStack() as stack:
        calls = [await stack.enter_async_context(raw_call(cluster.address, worker)) for worker in (5, 6)]
        for call in calls:
            await call.write(cluster.hello(5))
        cluster.start(range(5))
        await cluster.until(lambda: cluster.rounds.is_open)
        for call in calls:
            head = {"overwrite": True, "data": bytes(1 << 20), "remaining": 2_400_000 - (1 << 20)}
            await call.write(Up(reply=head).SerializeToString())
        await cluster.until(lambda: len(cluster.rounds.fresh) == 5)
        for call in calls:
            call.cancel()
        assert (await cluster.done)["share_of_rounds"] == [1] * 5 + [0] * 2


@pytest.mark.parametrize(
    "frame", [b"", b"\xff", Up(chunk=b"x").SerializeToString(), bytes(1 << 21), None], ids=range(5)
)
async def test_a_stream_that_does_not_start_with_a_hello_is_ended(blobs, frame):
    async with (
        cluster_of(small(blobs), Timing(hello=1, farewell=0.2)) as cluster,
        raw_call(cluster.address, 0) as call,
    ):
        with suppress(*STREAM_ENDED):
            if frame is not None:
                await call.write(frame)
            while answer := await call.read():
                assert Down.FromString(answer).HasField("stop")
        assert not cluster.rounds.members[0].connection
        cluster.start(range(7))
        assert (await cluster.done)["missed_replies"] == 0


async def test_a_flood_of_streams_holds_few_of_them_open_and_stops_nobody(blobs):
    async with (
        cluster_of(small(blobs, rounds=ENDLESS, round_timeout=1)) as cluster,
        AsyncExitStack() as stack,
    ):
        cluster.start(range(6))
        calls = []
        for _ in range(100):
            calls.append(await stack.enter_async_context(raw_call(cluster.address, 6)))
            with suppress(*STREAM_ENDED):
                await calls[-1].write(cluster.hello(6))
        await cluster.until(lambda: sum(not call.done() for call in calls) <= 3)
        await cluster.more_rounds(20)


@linux_only
async def test_idle_connections_cannot_lock_the_workers_out(blobs):
    async with cluster_of(small(blobs), Timing(hello=1000)) as cluster, AsyncExitStack() as stack:
        for _ in range(300):
            stack.callback((await asyncio.open_connection("127.0.0.1", cluster.server.port))[1].close)
        cluster.start(range(7))
        assert (await cluster.done)["missed_replies"] == 0


async def test_a_flooder_is_evicted_after_a_few_messages(blobs):
    async with cluster_of(small(blobs, rounds=ENDLESS)) as cluster:
        cluster.start(range(6))
        cluster.start([6], attack=ATTACKS.parse({"name": "flood", "copies": 10**9}))
        await cluster.more_rounds(100)
        assert 8 <= cluster.rounds.rejected <= 9 * (cluster.rounds.round // 64 + 8)


async def test_a_second_server_cannot_share_the_port(blobs):
    async with cluster_of(small(blobs)) as cluster:
        with pytest.raises(InputError, match="the port is in use"):
            Listener(cluster.experiment.plan, cluster.address, Authenticator(7, None))


async def test_rounds_go_on_during_a_slow_evaluation_whose_row_keeps_its_own_round(blobs, monkeypatch):
    monkeypatch.setattr(evaluator, "_SECONDS_WORTH_A_THREAD", 0)
    table, release = small(blobs, eval_every=20), threading.Event()
    async with cluster_of(table) as cluster:
        evaluate = cluster.experiment.task.evaluate

        def held_up(x):
            assert cluster.rounds.round == 0 or release.wait(60)
            return evaluate(x)

        def watch(coordinator):
            if coordinator.rounds.round == 25:
                release.set()
            seen[coordinator.rounds.round] = coordinator.scores["loss"]

        seen, cluster.coordinator.evaluator._measure, cluster.coordinator.watcher = {}, held_up, watch
        cluster.start(range(7))
        await cluster.done
        history = read_history(cluster.coordinator.folder.path)
    assert seen[24] == seen[0]
    expected = byzwire.run(table, simulate=True).history
    for key in ("round", "loss", "message_bytes_up"):
        assert [row[key] for row in history[1:]] == [row[key] for row in expected[1:]]


async def test_a_large_aggregation_runs_beside_the_connections_and_no_row_changes_meanwhile(
    blobs, monkeypatch
):
    monkeypatch.setattr(policy, "_VALUES_WORTH_A_THREAD", 0)
    begun, release = threading.Event(), threading.Event()
    async with cluster_of(small(blobs, grace=0, round_timeout=0.5, rounds=3)) as cluster:
        aggregate, late = cluster.rounds.aggregate, cluster.rounds.members[6]

        def held_up():
            begun.set()
            assert release.wait(60)
            return aggregate()

        cluster.rounds.aggregate = held_up
        cluster.start(range(7))
        cluster.clients[6].participant.delay = 1.5
        await cluster.until(begun.is_set)
        arrived = cluster.coordinator.meters.by_worker[6].message
        before = arrived.up
        await cluster.until(lambda: arrived.up > before)
        assert not late.accepted and not cluster.rounds.algorithm.state.rows[6].any()
        release.set()
        assert (await cluster.done)["status"] == "finished" and late.accepted
