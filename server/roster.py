"""Who takes part: what the server knows about each worker id, and its exchange with that worker."""

import secrets
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

from byzwire.common.errors import Offence
from byzwire.common.wire.broadcasts import Broadcast
from byzwire.common.wire.figures import MOST_FIGURES, legal_figures
from byzwire.common.wire.frames import Assembly
from byzwire.proto.byzwire_pb2 import Hello, Reply

MOST_STRIKES = 6
LONGEST_BACKOFF = 1 << MOST_STRIKES
_ROUNDS_PER_PARDON = 10
STUCK_AFTER = 3


class Connection(Protocol):
    """The way to one worker, over gRPC or in the simulation. Neither method blocks."""

    def send(self, frames: list[bytes]) -> bool:
        """Queue frames. False: the worker is not reading, and the queue is full."""

    def evict(self) -> None: ...

    @property
    def delivered(self) -> float:
        """The share of what was last sent that has arrived."""


@dataclass(slots=True)
class Backoff:
    """The wait for a snapshot. It doubles with each strike, and is counted in rounds so that runs repeat."""

    strikes: int = 0
    until: int = 0

    def strike(self, round: int, *, accident: bool) -> None:
        """An accident waits a round less, so the first costs nothing."""
        pardons = max(0, round - self.until) // _ROUNDS_PER_PARDON
        strikes = max(0, self.strikes - pardons)
        self.until = round + (1 << strikes) - (1 if accident else 0)
        self.strikes = min(strikes + 1, MOST_STRIKES)


@dataclass(slots=True, eq=False)
class Session:
    """The exchange with one worker process. It outlasts a lost connection, and goes on at the same frame."""

    id: int = field(default_factory=lambda: secrets.randbits(64) | 1)
    sent: int = 0  # Frames, the Welcomes aside.
    request: list[bytes] = field(default_factory=list)  # The last of those, until the reply is in.
    assembly: Assembly[Reply] | None = None
    fruitless: int = 0  # Connections lost since the request or its reply last got any further.
    _received: int = 0  # By the worker, as of its latest Hello.

    @property
    def frames_held(self) -> int:
        """Those of the reply that is under way."""
        return self.assembly.frames_held if self.assembly else 0

    @property
    def stuck(self) -> bool:
        return self.fruitless >= STUCK_AFTER

    def resume(self, hello: Hello) -> list[bytes] | None:
        """The frames that the worker has yet to read, or None if it cannot go on with this session."""
        unread = self.sent - hello.received
        if hello.session != self.id or not 0 <= unread <= len(self.request):
            return None
        self.fruitless = self.fruitless + 1 if self.request and hello.received <= self._received else 0
        self._received = max(hello.received, self._received)
        return self.request[len(self.request) - unread :]

    def end_request(self) -> None:
        self.request, self.assembly, self.fruitless = [], None, 0


@dataclass(slots=True, eq=False)
class Member:
    worker: int
    connection: Connection | None = None
    session: Session = field(default_factory=Session)
    synced: bool = False  # Its mirror equals its row once its reply is in. Else it needs a snapshot.
    next_round: int = 0  # That of the first broadcast that it has not been sent.
    stamp: int = 0  # That of the checkpoint from which it may still resume.
    asked: Broadcast | None = None  # What it has yet to answer.
    away: bool = False  # A round has closed since its connection was lost.
    recalled: bool = False  # It was asked out of turn in this round, on this connection.
    left: bool = False  # It has said that it will answer no more, in this session.
    figures: dict[str, float] = field(default_factory=dict)  # As it last reported them.
    figure_names: set[str] = field(default_factory=set)  # All that it has ever reported.
    steps: int = 0  # The local ones that it says it has taken for the reply that is due.
    own_loop: bool = False  # It trains in a loop of its user's.
    cuts: int = 0  # Connections lost.
    out_of_data: bool = False  # That is why it left, and it has not answered since.
    rejections: int = 0  # Since it was last asked.
    offences: Counter[Offence] = field(default_factory=Counter)

    # These outlast a resume.
    resync: Backoff = field(default_factory=Backoff)
    illegal: bool = False  # It has sent an illegal message, and no legal reply since.
    accepted: int = 0
    aggregated: int = 0
    evaluations: int = 0

    @property
    def idle(self) -> bool:
        return self.connection is not None and self.asked is None and not self.left

    @property
    def cut_is_news(self) -> bool:
        """The log has the first few, and then ever fewer."""
        return self.cuts <= 8 or self.cuts.bit_count() == 1

    def accept(self, evaluations: int) -> None:
        self.asked, self.illegal, self.out_of_data = None, False, False
        self.session.end_request()
        self.evaluations += evaluations
        self.accepted += 1

    def report(self, figures: Mapping[str, float]) -> None:
        """Each name becomes a column of the history, so it cannot bring new ones for ever."""
        legal = legal_figures(figures)
        self.figure_names.update(
            [name for name in legal if name not in self.figure_names][: MOST_FIGURES - len(self.figure_names)]
        )
        self.figures = {name: value for name, value in legal.items() if name in self.figure_names}

    def desync(self) -> None:
        """Give up on the worker's mirror, and on any reply that is due."""
        self.synced, self.asked = False, None
        self.session.end_request()

    def record(self) -> dict[str, Any]:
        counts = [self.accepted, self.aggregated, self.evaluations]
        return {
            "resync": asdict(self.resync),
            "illegal": self.illegal,
            "counts": counts,
            "figures": self.figures,
        }

    def restore(self, record: dict[str, Any]) -> None:
        self.resync, self.illegal = Backoff(**record["resync"]), record["illegal"]
        self.accepted, self.aggregated, self.evaluations = record["counts"]
        self.report(record.get("figures", {}))
