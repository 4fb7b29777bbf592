"""A worker's place in its exchange with the server, which outlasts a lost connection."""

from collections.abc import Iterable
from itertools import islice

from byzwire.common.wire.broadcasts import Broadcast, BroadcastCodec, Inbox
from byzwire.proto.byzwire_pb2 import Down, Welcome


class Session:
    def __init__(self, codec: BroadcastCodec, id: int = 0) -> None:
        self.id = id
        self.received = 0  # Frames, a Welcome or a Stop aside.
        self.reply: Iterable[bytes] = ()  # That to the latest request, once it is ready.
        self._inbox = Inbox(codec)

    def read(self, frame: bytes) -> Broadcast | Down | None:
        """What the frame completes, if anything."""
        event = self._inbox.feed(frame)
        if not isinstance(event, Down) or event.WhichOneof("kind") not in ("welcome", "stop"):
            self.received += 1
            self.reply = ()
        return event

    def rest_of_reply(self, welcome: Welcome) -> Iterable[bytes]:
        """What the server still lacks, when this session goes on over a new connection."""
        return islice(self.reply, welcome.resend_from, None) if welcome.HasField("resend_from") else ()
