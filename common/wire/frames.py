"""Serialised protobufs, called frames here, and the chunks in which a long vector travels."""

from typing import Generic, TypeVar

from google.protobuf.message import DecodeError

from byzwire.common.errors import ProtocolError
from byzwire.proto.byzwire_pb2 import Broadcast, Down, Reply, Up

VERSION = 1
CHUNK_BYTES = 1 << 20
HEADER_BYTES = 16 << 10  # Room for the fields around a vector, or for a Hello.

Envelope = TypeVar("Envelope", Up, Down)
Head = TypeVar("Head", Reply, Broadcast)


def parse(kind: type[Envelope], frame: bytes) -> Envelope:
    try:
        return kind.FromString(frame)
    except DecodeError:
        raise ProtocolError("not a protobuf message") from None


def split(envelope: Envelope, head: Reply | Broadcast, data: bytes) -> list[bytes]:
    """The frames that carry `data`. `head` is the message inside `envelope`, and takes the first chunk."""
    if len(data) <= CHUNK_BYTES:
        head.data = data
        return [envelope.SerializeToString()]
    head.data = data[:CHUNK_BYTES]
    head.remaining = len(data) - CHUNK_BYTES
    frames = [envelope.SerializeToString()]
    for start in range(CHUNK_BYTES, len(data), CHUNK_BYTES):
        frames.append(type(envelope)(chunk=data[start : start + CHUNK_BYTES]).SerializeToString())
    return frames


class Assembly(Generic[Head]):
    """A long vector whose chunks are still arriving. Every chunk but the last must be full."""

    def __init__(self, head: Head, limit: int) -> None:
        self.head: Head = head
        self._parts = [head.data]
        self._remaining = head.remaining
        if len(self._parts[0]) != CHUNK_BYTES or CHUNK_BYTES + self._remaining > limit:
            raise ProtocolError("a chunked vector of the wrong length")

    def add(self, chunk: bytes) -> bytes | None:
        """Take the next chunk, and return the whole vector's bytes if it was the last."""
        if len(chunk) != min(CHUNK_BYTES, self._remaining):
            raise ProtocolError("a chunk of the wrong length")
        self._parts.append(chunk)
        self._remaining -= len(chunk)
        return None if self._remaining else b"".join(self._parts)
