"""How the step changes over a run, as a multiple of `method.step`."""

import math
from typing import Self

from pydantic import Field

from byzwire.common.component import Component, Table, settled


class Schedule(Component):
    name: str = "constant"
    warmup: int = Field(default=0, ge=0)

    def resolve(self, rounds: int) -> Self:
        """The same schedule, over `rounds` unless it has a span of its own."""
        return self

    @property
    def span(self) -> int:
        """The round by which it has run its course, or 0 if there is none."""
        return 0

    def __call__(self, round: int) -> float:
        return (
            (round + 1) / (self.warmup + 1) if round < self.warmup else self.after_warmup(round - self.warmup)
        )

    def after_warmup(self, round: int) -> float:
        return 1.0


class Linear(Schedule):
    """From 1 down to `final` at round `rounds`, where it stays."""

    name: str = "linear"
    rounds: int | None = Field(default=None, ge=1, lt=2**63)
    final: float = Field(default=0.01, ge=0, le=1)

    def resolve(self, rounds: int) -> Self:
        return self.updated(rounds=self.rounds or rounds)

    @property
    def span(self) -> int:
        return self.rounds or 0

    def after_warmup(self, round: int) -> float:
        done = min(1.0, round / max(1, settled(self.rounds) - self.warmup))
        return self.final + (1 - self.final) * self.left(done)

    def left(self, done: float) -> float:
        return 1 - done


class Cosine(Linear):
    name: str = "cosine"

    def left(self, done: float) -> float:
        return round((1 + math.cos(math.pi * done)) / 2, 9)  # So that machines' last bits do not matter.


class Stepwise(Schedule):
    name: str = "step"
    every: int = Field(ge=1)
    factor: float = Field(default=0.1, gt=0, le=1)

    def after_warmup(self, round: int) -> float:
        return self.factor ** (round // self.every)


class InverseSqrt(Schedule):
    name: str = "inverse-sqrt"
    every: int = Field(default=100, ge=1)

    def after_warmup(self, round: int) -> float:
        return 1 / math.sqrt(1 + round / self.every)


SCHEDULES: Table[Schedule] = Table("schedule", Schedule, Linear, Cosine, Stepwise, InverseSqrt)
