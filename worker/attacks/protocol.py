"""Attacks on the server's handling of values, encodings and time, for users to drill their own set-up."""

from collections.abc import Iterable
from itertools import chain, repeat
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from byzwire.common.components import AnyCase, setting
from byzwire.common.compression.message import Message
from byzwire.common.config.schema import Settings
from byzwire.common.numerics import Buffer
from byzwire.proto.byzwire_pb2 import DENSE, TOP_K, Up
from byzwire.worker.attacks.base import BaseAttack, Turn

_ROUNDS_PER_OVERFLOW = 100


def _behaves(turn: Turn) -> bool:
    """Some snapshots get a true answer, or the server would never ask for a compressed message."""
    return turn.broadcast.snapshot and turn.choose(2) == 0


class NotANumber(BaseAttack):
    """A message of the right shape with one NaN or Inf in it."""

    name: str = "nan"

    def message(self, turn: Turn) -> Message:
        message = turn.honest()
        if _behaves(turn):
            return message
        values = message.floats.copy()
        values[turn.choose(values.size)] = (np.nan, np.inf, -np.inf)[turn.choose(3)]
        return message.carrying(values)


class Huge(BaseAttack):
    """Holds its row near the largest finite value, which is legal, and now and then tries to overflow it."""

    name: str = "huge"

    def message(self, turn: Turn) -> Message:
        row = turn.worker.own.g
        huge = (-1) ** turn.worker.id * 0.88 * float(np.finfo(row.dtype).max)
        message = turn.steer(np.full(row.size, huge))
        if turn.broadcast.round % _ROUNDS_PER_OVERFLOW == 1:
            return message.carrying(np.full_like(message.floats, huge))
        return message


class Malformed(BaseAttack):
    """A reply that is broken in one of several ways."""

    name: str = "malformed"

    def frames(self, turn: Turn, up: Up, data: Buffer) -> Iterable[bytes]:
        if _behaves(turn):
            return super().frames(turn, up, data)
        match turn.choose(7):
            case 0:
                return [b"\xff not a protobuf"]
            case 1:
                return [Up(chunk=b"a chunk of nothing").SerializeToString()]
            case 2:
                data = data[:-1]
            case 3:
                data = b"".join((data, data[:4]))
            case 4:
                data = b""
            case 5:
                up.reply.encoding = TOP_K if up.reply.encoding == DENSE else DENSE
            case _:
                up.reply.round = 2**32 - 1
        return super().frames(turn, up, data)


class Replay(BaseAttack):
    """A valid message for the round before."""

    name: str = "replay"

    def frames(self, turn: Turn, up: Up, data: Buffer) -> Iterable[bytes]:
        if up.reply.round and not _behaves(turn):
            up.reply.round -= 1
        return super().frames(turn, up, data)


class Stall(BaseAttack):
    """Answers round 0 and then falls silent, or sends every reply after a delay."""

    name: str = "stall"
    seconds: Annotated[
        Annotated[float, Field(ge=0, le=1e7)] | Literal["forever", "just-in-time"], AnyCase
    ] = setting("forever", "The delay of each reply.")

    def frames(self, turn: Turn, up: Up, data: Buffer) -> Iterable[bytes]:
        return () if self.seconds == "forever" and up.reply.round else super().frames(turn, up, data)

    def delay(self, settings: Settings) -> float:
        if self.seconds == "just-in-time":
            return 0.9 * min(1.0 if settings.grace is None else settings.grace, settings.round_timeout)
        return 0.0 if self.seconds == "forever" else self.seconds


class Flood(BaseAttack):
    """Sends each reply over and over, and reconnects whenever it is thrown out."""

    name: str = "flood"
    copies: int = setting(1000, "How often it sends each reply.", ge=2, le=10**9)

    def frames(self, turn: Turn, up: Up, data: Buffer) -> Iterable[bytes]:
        return chain.from_iterable(repeat(list(super().frames(turn, up, data)), self.copies))
