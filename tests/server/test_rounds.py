import logging

import numpy as np
import pytest

from byzwire.common.errors import ProtocolError
from byzwire.common.wire import frames
from byzwire.proto.byzwire_pb2 import Down, Up
from byzwire.server import backlog
from support.experiments import PAPER_METHODS, quadratic, small
from support.rig import assert_mirrors, rig_of


def settle(rig):
    """Let everyone catch up and sit out their back-off, and leave one round open with all the replies in."""
    for _ in range(5000):
        rig.rounds.open()
        for worker in rig.everyone:
            rig.serve(worker)
        if all(member.synced and member.next_round > rig.rounds.round for member in rig.rounds.members):
            return
        rig.rounds.close(rig.rounds.aggregate())
    raise AssertionError("a worker never came back")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method", PAPER_METHODS)
def test_the_mirror_rule_outlasts_late_rejected_and_lost_replies(blobs, method, seed, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_ROUNDS", 4)
    rng, asleep = np.random.default_rng(seed), {5: 0, 6: 0}
    with rig_of(small(blobs, method)) as rig:
        for round in range(150):
            rig.rounds.open()
            for worker in asleep:
                match "sleep" if round < asleep[worker] else rng.choice(40):
                    case "sleep":
                        pass
                    case 0:
                        rig.held_back(worker)
                        rig.rounds.receive(worker, b"\xff")
                    case 1:
                        rig.held_back(worker)
                        rig.connect(worker)
                    case 2 | 3 | 4 | 5 | 6:
                        asleep[worker] = round + rng.integers(1, 7)
                    case _:
                        rig.serve(worker)
                member = rig.rounds.members[worker]
                if member.synced and not member.asked:
                    np.testing.assert_array_equal(
                        rig.participants[worker].algorithm.state.g, rig.rounds.algorithm.state.rows[worker]
                    )
            rig.finish(range(5))
        settle(rig)
        assert rig.rounds.missed > 20
        assert_mirrors(rig.rounds.algorithm, [participant.algorithm for participant in rig.participants])


@pytest.mark.parametrize("method", PAPER_METHODS)
def test_the_order_of_arrival_changes_nothing(blobs, method):
    rng, models = np.random.default_rng(0), []
    for order in (lambda: range(7), lambda: rng.permutation(7)):
        with rig_of(small(blobs, method, defense={"tolerate": 1, "chain": ["bucketing", "median"]})) as rig:
            for _ in range(20):
                rig.play(order())
            models.append(rig.state())
    assert models[0] == models[1]


@pytest.mark.parametrize("method", PAPER_METHODS)
def test_a_slow_worker_keeps_contributing_without_a_resync(blobs, method):
    with rig_of(small(blobs, method)) as rig:
        rig.play()
        awaited, snapshots = 0, 0
        for round in range(1, 201):
            rig.rounds.open()
            awaited += 6 in rig.rounds.awaited
            snapshots += rig.rounds.members[6].asked.snapshot
            rig.finish(range(7 if round % 4 == 0 else 6))
        assert rig.rounds.members[6].aggregated == 51 and snapshots == 0 and awaited == 50


@pytest.mark.parametrize("method", ["byz-vr-marina-2", "byz-dasha-page"])
def test_a_slow_worker_takes_its_differences_from_the_last_point_it_answered(blobs, method):
    table = small(blobs, precision="float64")
    table["method"] = {"name": method, "step": 0.5, "uplink": "identity", "batch": 1000, "p": 1e-9}
    with rig_of(table) as rig:
        for round in range(13):
            rig.play(range(7 if round % 4 == 0 else 6))
        slow = rig.participants[6].algorithm
        np.testing.assert_allclose(
            rig.rounds.algorithm.state.rows[6], slow.loss.minibatch(slow.state.x, None, 0), atol=1e-14
        )


def test_a_silent_worker_is_waited_for_once_and_sent_nothing_more(blobs):
    with rig_of(small(blobs)) as rig:
        rig.play()
        for round in range(50):
            rig.rounds.open()
            assert (6 in rig.rounds.awaited) == (round == 0)
            rig.finish(range(6))
        assert len(rig.pipes[6].queued) == 1 and rig.rounds.missed == 50


def test_a_worker_that_outruns_the_backlog_gets_a_snapshot():
    with rig_of(quadratic(100_000, "byz-dasha-page")) as rig:
        rig.play()
        rig.play(range(3), rounds=10)
        rig.play()
        rig.rounds.open()
        assert rig.rounds.members[3].asked.snapshot and rig.rounds.rejected == 0


@pytest.mark.parametrize(
    ("offence", "expected"),
    [("garbage", [0, 1, 3, 7, 15, 31, 63, 127, 191, 255]), ("restart", [0, 1, 4, 11, 26, 57, 120, 183, 246])],
)
def test_repeat_offenders_get_snapshots_ever_more_rarely_up_to_a_cap(blobs, offence, expected, caplog):
    snapshots = []
    with rig_of(small(blobs)) as rig:
        for round in range(260):
            rig.rounds.open()
            snapshots += [round] * bool(rig.rounds.members[6].asked)
            while rig.rounds.members[6].asked:
                rig.held_back(6)
                if offence == "garbage":
                    rig.rounds.receive(6, b"\xff")
                else:
                    rig.connect(6)
            rig.finish(range(6))
    assert snapshots == expected and f"it may resync from round {expected[-1]}" in caplog.text


def test_a_back_off_fades_with_time(blobs):
    with rig_of(small(blobs)) as rig:
        rig.play()
        rig.rounds.members[6].resync.strikes = 6
        rig.play(rounds=60)
        rig.connect(6)
        assert rig.rounds.members[6].resync.until == rig.rounds.round


def test_a_worker_that_restarts_now_and_then_misses_no_round(blobs):
    with rig_of(small(blobs)) as rig:
        for round in range(100):
            rig.rounds.open()
            if round % 12 == 5:
                rig.connect(6)
            rig.finish()
        assert rig.rounds.missed == 0


def spoil_values(value):
    def spoil(up):
        up.reply.data = up.reply.data[:8] + np.float32(value).tobytes() + up.reply.data[12:]

    return spoil


def set_field(name, value):
    return lambda up: setattr(up.reply, name, value)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (spoil_values(np.nan), "NaN"),
        (spoil_values(-np.inf), "NaN or Inf"),
        (set_field("round", 2), "round 2 instead of 3"),
        (set_field("round", 4), "round 4 instead of 3"),
        (set_field("encoding", 1), "encoding"),
        (set_field("overwrite", True), "a whole row"),
        (set_field("remaining", 2**63), "wrong length"),
        (set_field("data", bytes(8)), "8 bytes of values instead of 12"),
        (set_field("data", bytes(12) + b"\xff\xff\xff"), "indices"),
        (lambda up: up.hello.SetInParent(), "not a reply"),
    ],
)
def test_a_bad_reply_changes_nothing_and_is_told_why(blobs, spoil, reason):
    with rig_of(small(blobs)) as rig:
        rig.play(rounds=3)
        rig.rounds.open()
        up, before = rig.held_reply(0), rig.state()
        spoil(up)
        rig.rounds.receive(0, up.SerializeToString())
        assert rig.state() == before and rig.rounds.rejected == 1 and not rig.rounds.fresh
        assert reason in Down.FromString(*rig.pipes[0].queued[0]).rejection.reason


@pytest.mark.parametrize("link", ["identity", "top-k", "rand-k"])
def test_a_finite_message_that_would_overflow_its_row_is_rejected(blobs, link):
    with rig_of(small(blobs, method={"uplink": link})) as rig:
        rig.play()
        rig.rounds.algorithm.state.rows[0] = 3e38
        rig.rounds.open()
        up, before = rig.held_reply(0), rig.state()
        up.reply.data = np.float32(3e38).tobytes() + up.reply.data[4:]
        rig.rounds.receive(0, up.SerializeToString())
        assert rig.state() == before and rig.rounds.rejected == 1


@pytest.mark.parametrize("rounds_later", [0, 1, 5])
def test_a_duplicate_or_stale_reply_is_never_applied(blobs, rounds_later):
    with rig_of(small(blobs)) as rig:
        rig.play()
        rig.rounds.open()
        [frame] = rig.held_back(0)
        rig.rounds.receive(0, frame)
        for _ in range(rounds_later):
            rig.finish()
            rig.rounds.open()
        before = rig.state()
        rig.rounds.receive(0, frame)
        assert rig.state() == before and rig.rounds.rejected == 1
        rig.finish()
        settle(rig)
        assert_mirrors(rig.rounds.algorithm, [rig.participants[0].algorithm])


def test_a_long_reply_is_applied_only_once_it_is_whole():
    with rig_of(quadratic(600_000)) as rig:
        rig.rounds.open()
        for worker, last in [(0, Up(chunk=b"short").SerializeToString()), (1, None)]:
            *parts, end = rig.held_back(worker)
            assert len(parts) == 2 and max(map(len, parts)) < frames.CHUNK_BYTES + 24
            for part in parts:
                rig.rounds.receive(worker, part)
            assert not rig.rounds.algorithm.state.rows.any()
            rig.rounds.receive(worker, last or end)
        assert rig.rounds.fresh == {1} and rig.rounds.rejected == 1
        assert_mirrors(rig.rounds.algorithm, [rig.participants[1].algorithm])


def test_only_an_illegal_message_lowers_f_and_the_log_says_so(blobs, caplog):
    with (
        rig_of(small(blobs, defense={"tolerate": 2, "chain": "krum"})) as rig,
        caplog.at_level(logging.WARNING),
    ):
        rig.rounds.open()
        rig.rounds.receive(6, b"\xff")
        rig.rounds.receive(5, b"\xff")
        rig.finish(range(5))
        assert "lacks workers [5, 6]; those that sent illegal messages count as faulty" in caplog.text

        async def three_and_four_are_slow():
            for worker in (5, 6):
                rig.pipes[worker].queued[:-1] = []
            for worker in (0, 1, 2, 5, 6):
                rig.serve(worker)

        rig.collect = three_and_four_are_slow
        rig.run()
        assert (
            rig.coordinator.status == "failed"
            and "missing: 3, 4. Raise round_timeout" in rig.coordinator.reason
        )


def test_workers_in_back_off_are_recalled_when_the_quorum_needs_them(blobs):
    with rig_of(small(blobs)) as rig:
        rig.play()
        rig.rounds.open()
        for worker in rig.everyone:
            rig.held_back(worker)
            rig.rounds.receive(worker, b"\xff")
        assert rig.rounds.faulty() is None
        rig.rounds.recall()
        rig.finish()
        assert rig.rounds.round == 2 and rig.rounds.missed == 0


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (lambda hello: setattr(hello, "version", 1), "protocol 1 and the server 2"),
        (
            lambda hello: hello.fingerprint.update({"dim": "14"}),
            "dim is 13 on the server and 14 on the worker",
        ),
        (lambda hello: hello.fingerprint.pop("method.step"), "method.step is 0.5 on the server and not set"),
        (lambda hello: hello.fingerprint.update({"x\n\x1b": "1"}), r"x\n\x1b is not set"),
    ],
)
def test_a_worker_is_told_what_differs(blobs, change, told):
    with rig_of(small(blobs)) as rig:
        up = Up.FromString(rig.participants[0].hello())
        change(up.hello)
        with pytest.raises(ProtocolError) as error:
            rig.rounds.check_hello(up.SerializeToString())
        assert told in str(error.value)
