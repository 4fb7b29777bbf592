"""The rounds under random schedules of lateness, leaving, returning and illegal messages."""

import random

import numpy as np
import pytest

from byzwire.common.aggregation import AGGREGATORS
from byzwire.common.aggregation.base import BaseRule, BaseStage
from byzwire.common.aggregation.chain import Chain
from byzwire.common.config.schema import DEFAULT_CHAIN
from byzwire.common.methods import METHODS
from byzwire.common.wire import frames
from support.experiments import quadratic
from support.rig import Peer, assert_mirrors, rig_of

RULES = [name for name, link in AGGREGATORS.members.items() if issubclass(link, BaseRule) and link.ROBUST]
STAGES = [name for name, link in AGGREGATORS.members.items() if issubclass(link, BaseStage)]
CHAINS = [
    " ".join(DEFAULT_CHAIN),
    *RULES,
    *(f"{stage} {rule}" for stage in STAGES for rule in RULES if (stage, rule) != ("bucketing", "monna")),
]
ACCIDENTS = ["answer"] * 4 + ["be late", "be cut", "stay away", "restart"]


def act(peer, rng, attacks):
    action = rng.choice(ACCIDENTS + ["send garbage"] * attacks)
    if action != "stay away":
        peer.connect()
    if action == "answer":
        peer.exchange()
    elif action == "send garbage":
        peer.rounds.receive(peer.worker, b"\xff")
    elif action != "be late":
        peer.exchange(rng.randrange(4))
        peer.forget() if action == "restart" else peer.cut()


def come_back(peers):
    """As they do while a round waits for its quorum. One may first have to answer an earlier round."""
    for _ in range(2):
        for peer in peers:
            peer.connect()
            peer.rounds.recall()
            peer.exchange()


def play(table, rng, aggregated):
    """Yields the attackers' ids after each round, and whether they were needed to close it."""
    with rig_of(table) as rig:
        peers, rounds = [Peer(rig, worker) for worker in rig.everyone], rig.rounds
        attackers = rng.sample(peers, table["defense"]["tolerate"])
        honest = [peer for peer in peers if peer not in attackers]
        for _ in range(8):
            rounds.open()
            for peer in rng.sample(peers, len(peers)):
                act(peer, rng, peer in attackers)
            if rounds.faulty() is None:
                come_back(honest)
            if halted := rounds.faulty() is None:
                for peer in attackers:
                    peer.forget()
                come_back(attackers)
            rounds.close(rounds.aggregate())
            yield {peer.worker for peer in attackers}, halted, *aggregated.pop()
        assert not any(rounds.members[peer.worker].offences for peer in honest)


@pytest.mark.parametrize("names", dict.fromkeys(CHAINS))
def test_no_round_is_aggregated_with_less_than_the_attackers_present(names, monkeypatch):
    aggregated, aggregate, rng = [], Chain.__call__, random.Random(names)

    def spy(chain, table, present, faulty, *rest):
        aggregated.append((set(present), faulty))
        return aggregate(chain, table, present, faulty, *rest)

    monkeypatch.setattr(Chain, "__call__", spy)
    chain, default = Chain([AGGREGATORS.parse(name) for name in names.split()]), names == CHAINS[0]
    for f in (1, 2, 3) if default or names in RULES else (1, 2):
        least = max(chain.least_rows(f), f + 1)
        for n in [*range(least, max(least, 4 * f + 1) + 1)] * (10 if default else 1):
            table = quadratic(4, workers=n, defense={"tolerate": f, "chain": names.split()})
            for attackers, halted, present, faulty in play(table, rng, aggregated):
                assert faulty >= len(present & attackers) and len(present) >= chain.least_rows(faulty)
                assert not (halted and n - f >= chain.least_rows(f))
                assert not (halted and default and n > 3 * f)


@pytest.mark.parametrize("method", METHODS.members)
def test_connections_cut_at_any_frame_change_no_bit_and_cost_no_snapshot(method, monkeypatch):
    monkeypatch.setattr(frames, "CHUNK_BYTES", 40)
    table, rng = quadratic(50) | {"method": {"name": method}}, random.Random(method)
    with rig_of(table) as unbroken, rig_of(table) as rig:
        unbroken.play(rounds=12)
        peers = [Peer(rig, worker) for worker in rig.everyone]
        for peer in peers:
            peer.exchange()
        sessions = [member.session for member in rig.rounds.members]
        for _ in range(12):
            rig.rounds.open()
            while rig.rounds.awaited:
                peer = rng.choice(peers)
                peer.connect()
                peer.exchange(rng.randrange(5))
                peer.cut()
            rig.rounds.close(rig.rounds.aggregate())
        assert rig.state() == unbroken.state() and rig.rounds.rejected == 0
        assert [member.session for member in rig.rounds.members] == sessions


@pytest.mark.parametrize("method", ["byz-ef21-bc", "byz-dasha-page"])
def test_a_worker_that_was_away_for_some_rounds_catches_up_without_a_snapshot(method):
    with rig_of(quadratic(50, method)) as rig:
        away = Peer(rig, 3)
        rig.rounds.open()
        away.exchange()
        away.cut()
        rig.finish(range(3))
        for round in range(20):
            rig.rounds.open()
            assert (3 in rig.rounds.awaited) == (round == 0)
            rig.finish(range(3))
        away.connect()
        rig.rounds.open()
        assert 3 in rig.rounds.awaited and not rig.rounds.members[3].asked.snapshot
        away.exchange()
        assert np.any(away.participant.algorithm.state.g)
        assert_mirrors(rig.rounds.algorithm, [away.participant.algorithm])
