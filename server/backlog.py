"""The recent broadcasts that some slow worker has not been sent yet. All workers share the one copy."""

from collections import deque
from itertools import chain, islice

from byzwire.proto.byzwire_pb2 import Down

MAX_ROUNDS = 4096
_SPARE_BYTES = 1 << 20


class Backlog:
    def __init__(self, dense_bytes: int, *, dense_reply: bool = True) -> None:
        # Past this size, a snapshot and any dense reply to it cost less than catching up.
        self._limit = _SPARE_BYTES + 4 * dense_bytes if dense_reply else dense_bytes
        self.points: dict[
            int, int
        ] = {}  # With local steps, the ids from which it leads on, and their rounds.
        self._entries: deque[tuple[int, list[bytes]]] = deque()
        self._bytes = 0
        self.newest = -1

    def append(self, round: int, frames: list[bytes], *, supersedes: bool) -> None:
        """Add the broadcast of `round`. One that `supersedes` the earlier ones makes them needless."""
        if supersedes:
            self._entries.clear()
            self._bytes = 0
        # An entry is labelled with the earliest round from which a worker can start with it.
        self._entries.append((0 if supersedes else round, frames))
        self._bytes += sum(map(len, frames))
        self.newest = round
        while len(self._entries) > MAX_ROUNDS or (self._bytes > self._limit and len(self._entries) > 1):
            self._drop_oldest()

    def keep_from(self, round: int) -> None:
        while len(self._entries) > max(1, self.newest - round + 1):
            self._drop_oldest()

    def has_dropped(self, round: int) -> bool:
        return bool(self._entries) and round < self._entries[0][0]

    def since(self, round: int) -> list[bytes] | None:
        """The frames for a worker that has every broadcast before `round`; None if some are gone."""
        if not self._entries or not self._entries[0][0] <= round <= self.newest:
            return None
        count = min(self.newest - round + 1, len(self._entries))
        if count == 1:
            return self._entries[-1][1]
        missed = (frames for _, frames in islice(self._entries, len(self._entries) - count, None))
        return [Down(catch_up={"round": self.newest}).SerializeToString(), *chain.from_iterable(missed)]

    def _drop_oldest(self) -> None:
        round, frames = self._entries.popleft()
        self._bytes -= sum(map(len, frames))
        while self.points and self.points[oldest := next(iter(self.points))] < round:
            del self.points[oldest]
