"""Serialised protobufs, called frames here, and the chunks in which a long vector travels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

import numpy as np
from google.protobuf.message import DecodeError

from byzwire.common.errors import ProtocolError
from byzwire.common.numerics import Buffer
from byzwire.common.wire.grpc_options import CHUNK_BYTES
from byzwire.proto.byzwire_pb2 import Broadcast, Down, Reply, Up

VERSION = 2
_CHUNK_FIELD = b"\x1a"

ACK = Up(ack={}).SerializeToString()  # The same field in Down.
WORKING = Up(working={}).SerializeToString()
GOODBYE = Up(goodbye={}).SerializeToString()
LEAVE = Up(leave={}).SerializeToString()
OUT_OF_DATA = Up(leave={"out_of_data": True}).SerializeToString()
_LONGEST_SIGNAL = 8

Allocate = Callable[[int], memoryview]
Envelope = TypeVar("Envelope", Up, Down)
Head = TypeVar("Head", Reply, Broadcast)


def parse(kind: type[Envelope], frame: bytes) -> Envelope:
    try:
        return kind.FromString(frame)
    except DecodeError:
        raise ProtocolError("not a protobuf message") from None


def working(steps: int) -> bytes:
    return Up(working={"steps": min(steps, 2**32 - 1)}).SerializeToString()


def steps_in(frame: bytes) -> int | None:
    """The steps that a `working` signal reports, or None for any other frame."""
    if len(frame) > _LONGEST_SIGNAL or frame[:1] != WORKING[:1]:
        return None
    with suppress(DecodeError):
        return steps if frame == working(steps := Up.FromString(frame).working.steps) else None
    return None


def is_signal(frame: bytes) -> bool:
    """Whether it is one of a worker's, its acks aside."""
    return len(frame) <= _LONGEST_SIGNAL and (
        frame in (GOODBYE, LEAVE, OUT_OF_DATA) or steps_in(frame) is not None
    )


def is_chunk(frame: bytes) -> bool:
    return frame.startswith(_CHUNK_FIELD)


def _chunk_start(length: int) -> bytes:
    """How protobuf starts an Up or a Down that is a chunk of `length` bytes: its field, and a varint."""
    start = bytearray(_CHUNK_FIELD)
    while length > 127:
        start.append(length & 127 | 128)
        length >>= 7
    return bytes([*start, length])


def split(envelope: Envelope, head: Reply | Broadcast, data: Buffer) -> list[bytes]:
    """The frames that carry `data`. `head` is the message inside `envelope`, and takes the first chunk.

    The later chunks are framed by hand, which copies them once where protobuf would three times.
    """
    if len(data) <= CHUNK_BYTES:
        head.data = bytes(data)
        return [envelope.SerializeToString()]
    view = memoryview(data)
    head.data, head.remaining = bytes(view[:CHUNK_BYTES]), len(data) - CHUNK_BYTES
    chunks: list[Buffer] = [view[at : at + CHUNK_BYTES] for at in range(CHUNK_BYTES, len(data), CHUNK_BYTES)]
    return [envelope.SerializeToString(), *(b"".join((_chunk_start(len(chunk)), chunk)) for chunk in chunks)]


def in_memory(size: int) -> memoryview:
    """A buffer that takes memory only as it fills."""
    return np.empty(size, np.uint8).data


class Assembly(Generic[Head]):
    """A long vector whose chunks are still arriving. Every chunk but the last must be full."""

    def __init__(self, head: Head, limit: int, allocate: Allocate = in_memory) -> None:
        first, self._filled = head.data, CHUNK_BYTES
        if len(first) != CHUNK_BYTES or CHUNK_BYTES + head.remaining > limit:
            raise ProtocolError("a chunked vector of the wrong length")
        self.head: Head = head
        self._data = allocate(CHUNK_BYTES + head.remaining)
        self._data[:CHUNK_BYTES] = first

    @property
    def frames_held(self) -> int:
        return self._filled // CHUNK_BYTES

    @property
    def share(self) -> float:
        return self._filled / len(self._data)

    def add(self, frame: bytes) -> memoryview | None:
        """Take the next frame, and return the whole vector's bytes if it was the last."""
        length = min(CHUNK_BYTES, len(self._data) - self._filled)
        start = _chunk_start(length)
        plain = len(frame) == len(start) + length and frame.startswith(start)
        chunk = memoryview(frame)[len(start) :] if plain else parse(Up, frame).chunk  # Or Down's same field.
        if len(chunk) != length:
            raise ProtocolError("a chunk of the wrong length")
        self._data[self._filled : self._filled + length] = chunk
        self._filled += length
        return self._data.toreadonly() if self._filled == len(self._data) else None
