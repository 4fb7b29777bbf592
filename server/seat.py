"""What the server knows about one worker id."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

from byzwire.common.errors import Offence
from byzwire.common.methods.base import Broadcast
from byzwire.common.wire.frames import Assembly
from byzwire.proto.byzwire_pb2 import Reply

_REPLIES_PER_PARDON = 100


class Connection(Protocol):
    """The way to one worker, over gRPC or in the simulation. Neither method blocks."""

    def send(self, frames: list[bytes]) -> bool:
        """Queue frames. False: the worker is not reading, and the queue is full."""

    def evict(self) -> None: ...


@dataclass(slots=True)
class Backoff:
    """A wait, counted in rounds so that runs repeat, which doubles with each offence."""

    strikes: int = 0
    until: int = 0

    def strike(self, round: int) -> None:
        self.until = round + (1 << self.strikes)
        self.strikes = min(self.strikes + 1, 30)

    def pardon(self) -> None:
        self.strikes = max(self.strikes - 1, 0)


@dataclass(slots=True, eq=False)
class Seat:
    worker: int
    connection: Connection | None = None
    synced: bool = False  # Its mirror equals its row once its reply is in. Else it needs a snapshot.
    next_round: int = 0  # That of the first broadcast that it has not been sent.
    stamp: int = 0  # That of the checkpoint from which it may still resume.
    asked: Broadcast | None = None  # What it has yet to answer.
    assembly: Assembly[Reply] | None = None
    owes: bool = False  # A round has closed without it, and it has not replied since.
    recalled: bool = False  # It was asked out of turn in this round, on this connection.
    rejections: int = 0  # Since it was last asked.
    offences: Counter[Offence] = field(default_factory=Counter)

    # These outlast a resume.
    resync: Backoff = field(default_factory=Backoff)  # Until it gets another snapshot.
    waiting: Backoff = field(default_factory=Backoff)  # Until rounds wait for it again.
    accepted: int = 0
    aggregated: int = 0
    evaluations: int = 0

    @property
    def idle(self) -> bool:
        return self.connection is not None and self.asked is None

    def accept(self, evaluations: int) -> None:
        self.asked, self.owes = None, False
        self.evaluations += evaluations
        self.accepted += 1
        if self.accepted % _REPLIES_PER_PARDON == 0:
            self.resync.pardon()
            self.waiting.pardon()

    def record(self) -> dict[str, Any]:
        return {
            "resync": asdict(self.resync),
            "waiting": asdict(self.waiting),
            "counts": [self.accepted, self.aggregated, self.evaluations],
        }

    def restore(self, record: dict[str, Any]) -> None:
        self.resync, self.waiting = Backoff(**record["resync"]), Backoff(**record["waiting"])
        self.accepted, self.aggregated, self.evaluations = record["counts"]
