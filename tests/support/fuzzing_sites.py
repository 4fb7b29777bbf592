"""Mutated `low-bit` replies and handshakes, fed to the rounds of an external model.

python -m support.fuzzing_sites COUNT
"""

import logging
import random
import sys
from collections import Counter

import numpy as np

from byzwire.common.errors import ProtocolError
from byzwire.common.models.external import ExternalTask
from byzwire.common.wire import frames
from byzwire.proto.byzwire_pb2 import LOW_BIT, Up
from byzwire.runtime.experiment import Experiment
from byzwire.runtime.settings import load
from byzwire.server.rounds import Rounds

SIZES = {"weight": 300, "bias": 5, "norm.running_var": 3}
TRIES_A_ROUND = 50


class Sink:
    def send(self, frames):
        return True

    def evict(self):
        pass


class Target:
    """Worker 0 sends what the fuzzer makes. The other three send small changes, and statistics of 1."""

    def __init__(self, bits, draws):
        link, self.draws = {"name": "low-bit", "bits": bits}, draws
        settings = load({"workers": 4, "model": "external", "method": {"uplink": link, "downlink": link}})
        task = ExternalTask({k: np.ones(n, "f") for k, n in SIZES.items()}, np.dtype("f"), ordered=True)
        experiment = Experiment(settings, task=task)
        self.plan = plan = experiment.plan
        self.rounds = Rounds(plan, experiment.first_values(), plan.streams)
        hello = {"version": frames.VERSION, "fingerprint": plan.handshake, "point": self.rounds.points[0]}
        self.hello = Up(hello=hello).SerializeToString()
        for worker in range(4):
            self.rounds.join(worker, self.rounds.check_hello(self.hello), Sink())

    def reply(self):
        codec = self.plan.context.uplink
        message = codec.contract(np.float32([self.draws.uniform(-1, 1) for _ in range(305)]) / 100, 0, 0)
        message.statistics = np.ones(3, "f")
        reply = {"round": self.rounds.round, "encoding": LOW_BIT, "data": codec.encode(message)}
        return Up(reply=reply | {"figures": {"loss": 1}}).SerializeToString()

    def mutated(self, frame):
        draws, frame = self.draws, bytearray(frame)
        for _ in range(draws.choice([1, 1, 2, 8, 64])):
            at = draws.randrange(min(len(frame), draws.choice([24, 10**6])) + 1)
            match draws.randrange(12):
                case 0:
                    frame[at:at] = draws.randbytes(draws.randrange(1, 9))
                case 1:
                    del frame[at : at + draws.choice([1, 4, 10**6])]
                case 2 | 3 | 4:  # The largest scales, of either sign, and Inf and NaN.
                    frame[at : at + 2] = draws.choice([b"\x7f\x7f", b"\x7f\xff", b"\x80\x7f", b"\xc0\xff"])
                case _:
                    frame[at : at + 1] = draws.randbytes(1)
        return bytes(frame)

    def state(self):
        algorithm = self.rounds.algorithm
        arrays = [algorithm.rows._messages, algorithm.statistics, algorithm.state.x, algorithm.downlink.error]
        return [array.tobytes() for array in arrays], set(self.rounds.fresh), self.rounds.members[0].figures

    def handshake(self):
        before, session = self.state(), self.rounds.members[0].session
        try:
            hello = self.rounds.check_hello(self.mutated(self.hello))
        except ProtocolError:
            assert self.state() == before and self.rounds.members[0].session is session
            return "hello refused"
        self.rounds.join(0, hello, Sink())
        assert self.state() == before
        return "hello accepted"

    def message(self, valid):
        rounds, member = self.rounds, self.rounds.members[0]
        if not member.connection or member.left:
            rounds.join(0, rounds.check_hello(self.hello), Sink())
        member.recalled = False  # So that it is asked again, despite its back-off.
        rounds.fresh.discard(0)
        rounds.recall()
        before, accepted = self.state(), member.accepted
        rounds.receive(0, self.mutated(valid))
        if member.accepted > accepted:
            return "accepted"
        assert self.state() == before
        return "rejected"

    def play_round(self):
        rounds, x = self.rounds, self.rounds.algorithm.state.x
        rounds.open()
        for worker in (1, 2, 3):
            rounds.receive(worker, valid := self.reply())
        outcomes = [self.message(valid) if n % 4 else self.handshake() for n in range(TRIES_A_ROUND)]
        before = x.copy()
        rounds.close(rounds.aggregate())
        assert np.abs(x - before).max() < 0.1 and (x[-3:] == 1).all()
        rounds.members[0].desync()
        return outcomes


def fuzz(count):
    targets = [Target(bits, random.Random(bits)) for bits in (1, 2, 4, 8)]
    return Counter(one for n in range(count // TRIES_A_ROUND) for one in targets[n % 4].play_round())


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print(dict(fuzz(int(sys.argv[1]))))
