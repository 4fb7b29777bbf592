"""How far the open round has got at each worker."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from byzwire.server.roster import Member


class Progress(NamedTuple):
    down: float  # The share of its request that has reached it.
    steps: int  # The local steps that it says it has taken.
    up: float  # The share of its reply that is here.


def progress_of(member: Member) -> Progress | None:
    """None if no reply is due from it. Any thread may ask."""
    connection, assembly = member.connection, member.session.assembly
    if not (member.asked and connection):
        return None
    down = 1.0 if member.steps or assembly else connection.delivered
    return Progress(down, member.steps, assembly.share if assembly else 0.0)


def round_text(members: Sequence[Member], local_steps: int) -> str:
    """Such as "2 answered, 5 at step 12 to 18 of 30, 1 sending (40%)"; or "" if no reply is due."""
    due = [progress for member in members if (progress := progress_of(member))]
    return ", ".join(_phrases(due, sum(not m.asked and bool(m.connection) for m in members), local_steps))


def _phrases(due: list[Progress], answered: int, local_steps: int) -> Iterator[str]:
    if due and answered:
        yield f"{answered} answered"
    if shares := [one.down for one in due if one.down < 1]:
        yield f"{len(shares)} receiving ({fmean(shares):.0%})"
    if steps := [min(one.steps, local_steps) for one in due if one.down == 1 and not one.up]:
        span = " to ".join(map(str, sorted({min(steps), max(steps)})))
        yield f"{len(steps)} at step {span} of {local_steps}" if any(steps) else f"{len(steps)} computing"
    if shares := [one.up for one in due if one.up]:
        yield f"{len(shares)} sending ({fmean(shares):.0%})"
