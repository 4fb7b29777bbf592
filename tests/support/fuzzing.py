"""Feeds arbitrary bytes to the server's message handling, with numba's bounds checks on.

    python -m support.fuzzing hypothesis COUNT
    python -m support.fuzzing atheris COUNT

Each needs NUMBA_BOUNDSCHECK=1 and a NUMBA_CACHE_DIR of its own, since the cache ignores that setting.
"""

import logging
import sys
from collections import Counter
from contextlib import ExitStack, suppress

import numpy as np

from byzwire.common.compression import message, rice
from byzwire.common.errors import ProtocolError
from byzwire.common.wire import frames
from byzwire.proto.byzwire_pb2 import Up
from support.experiments import quadratic
from support.rig import rig_of

TABLES = [
    quadratic(70, "byz-ef21-bc", k=5),
    quadratic(70, "byz-ef21", k=35, defense={"tolerate": 1, "accept_dense": True}),
    quadratic(9, "byz-vr-marina", k=2),
    quadratic(300, "byz-dasha-page", k=4),
    *(
        quadratic(70) | {"method": {"name": "byz-ef21", "uplink": link}}
        for link in [
            "natural",
            "sign",
            "gspar",
            {"name": "qsgd", "block": 32, "levels": 5},
            {"name": "top-k", "values": "bfloat16"},
        ]
    ),
]
for table in TABLES:
    table["method"]["step"] = 0.005  # Stable for any number of rounds, so that only the fuzzer can do harm.


def mutate(frame, edits):
    """Overwrite a byte for each pair of `edits`. An odd one at the end cuts the frame short."""
    frame = bytearray(frame)
    for place, value in zip(edits[::2], edits[1::2], strict=False):
        frame[-1 - place % len(frame)] = value
    return bytes(frame[: edits[-1]] if len(edits) % 2 else frame)


class Target:
    """Worker 0 sends what the fuzzer makes; the others are honest and keep the rounds going."""

    def __init__(self, stack):
        logging.disable(logging.WARNING)
        frames.CHUNK_BYTES = 96  # So that short inputs reach the handling of chunks.
        self.rigs = [stack.enter_context(rig_of(table)) for table in TABLES]
        self.pending = {rig: [] for rig in self.rigs}
        self.outcomes = Counter()
        try:
            message._scatter_add(np.zeros(8, np.float32)[:2], np.array([3]), np.ones(1, np.float32))
        except IndexError:
            return
        raise SystemExit("numba's bounds checks are off")

    def feed(self, data):
        choice, mode, body = data[0] if data else 0, data[1] if len(data) > 1 else 0, data[2:]
        rig = self.rigs[choice % len(self.rigs)]
        if mode % 8 == 7:
            self._decode(1 + (choice << (mode >> 4)), body)
        with suppress(ProtocolError):
            rig.rounds.check_hello(mutate(rig.participants[0].hello(), body) if mode == 6 else body)
        valid = self._next_valid_frame(rig)
        if mode % 8 < 3:
            self._deliver(rig, mutate(valid, body[: mode // 8]))
        elif mode % 8 < 5 and (up := Up.FromString(valid)).HasField("reply"):
            up.reply.data = (up.reply.data[: -len(body)] if mode % 8 == 3 else b"") + body
            self._deliver(rig, up.SerializeToString())
        else:
            self._deliver(rig, body)

    def _decode(self, size, body):
        count = 1 + sum(body[:1]) % size
        with suppress(ProtocolError):
            indices = rice.decode(body[1:], size, count)
            assert rice.encode(indices, size) == body[1:]

    def _next_valid_frame(self, rig):
        member = rig.rounds.members[0]
        if member.asked and self.pending[rig]:
            return self.pending[rig].pop(0)
        if not member.connection:
            rig.connect(0)
        if rig.rounds.is_open:
            rig.finish(rig.everyone[1:])
            assert np.isfinite(rig.rounds.algorithm.state.x).all()
        if not member.synced:  # Forgive it, or it would be asked ever more rarely, and only for snapshots.
            member.resync.strikes = member.resync.until = 0
            rig.play()
        rig.rounds.open()
        self.pending[rig] = rig.held_back(0)
        return self.pending[rig].pop(0)

    def _deliver(self, rig, frame):
        rounds = rig.rounds
        before, others, fresh, rejected = (
            rig.state(),
            rounds.algorithm.state.rows[1:].copy(),
            set(rounds.fresh),
            rounds.rejected,
        )
        rounds.receive(0, frame)
        outcome = (
            "rejected" if rounds.rejected > rejected else "accepted" if rounds.fresh != fresh else "chunk"
        )
        self.outcomes[outcome] += 1
        if outcome != "accepted":
            assert rig.state() == before and rounds.fresh == fresh
        assert (
            np.isfinite(rounds.algorithm.state.rows).all()
            and (rounds.algorithm.state.rows[1:] == others).all()
        )
        if self.outcomes.total() % 100_000 == 0:
            print(dict(self.outcomes), flush=True)


def with_hypothesis(target, count):
    from hypothesis import HealthCheck, given, settings, strategies

    @settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategies.binary(min_size=2, max_size=2), strategies.binary(max_size=120))
    def check(head, body):
        target.feed(head + body)

    check()
    print(dict(target.outcomes))


def with_atheris(target, count):
    import atheris

    from byzwire.common.compression import codec, plain, top_k
    from byzwire.server import rounds

    for kind in (
        rounds.Rounds,
        frames.Assembly,
        codec.Codec,
        message.Message,
        top_k.TopK,
        plain.RandK,
        Target,
    ):
        for method in vars(kind).values():
            if hasattr(method, "__code__"):
                atheris.instrument_func(method)
    atheris.Setup([sys.argv[0], f"-runs={count}", "-max_len=400", "-seed=1", "-verbosity=0"], target.feed)
    atheris.Fuzz()


if __name__ == "__main__":
    with ExitStack() as stack:
        {"hypothesis": with_hypothesis, "atheris": with_atheris}[sys.argv[1]](Target(stack), int(sys.argv[2]))
