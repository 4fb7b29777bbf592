"""A worker's place in its exchange with the server, which outlasts a lost connection."""

from collections.abc import Iterable
from itertools import islice

from byzwire.common.wire.broadcasts import Broadcast, BroadcastCodec, Inbox
from byzwire.proto.byzwire_pb2 import Down, Welcome


class Session:
    def __init__(self, codec: BroadcastCodec, id: int = 0, point: int | None = None) -> None:
        self.id, self._codec = id, codec
        self.point = point  # With local steps, the id of the point to which all that it has read leads.
        self.received = 0  # Frames, a Welcome or a Stop aside.
        self.reply: Iterable[bytes] = ()  # That to the latest request, once it is ready.
        self._inbox = Inbox(codec)

    def read(self, frame: bytes) -> Broadcast | Down | None:
        """What the frame completes, if anything."""
        event = self._inbox.feed(frame)
        if not isinstance(event, Down) or event.WhichOneof("kind") not in ("welcome", "stop"):
            self.received += 1
            self.reply = ()
        if isinstance(event, Broadcast) and event.point:
            self.point = event.point
        return event

    @property
    def arriving(self) -> float | None:
        """The share that has come of a long broadcast."""
        return self._inbox.share

    def followed_by(self, welcome: Welcome) -> "Session":
        """The session that `welcome` begins. A checkpoint takes the worker back to an earlier point."""
        return Session(self._codec, welcome.session, 0 if welcome.checkpoint and self.point else self.point)

    def rest_of_reply(self, welcome: Welcome) -> Iterable[bytes]:
        """What the server still lacks, when this session goes on over a new connection."""
        return islice(self.reply, welcome.resend_from, None) if welcome.HasField("resend_from") else ()
