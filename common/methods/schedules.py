"""How the step changes over a run, as a multiple of `method.step`."""

import math
from typing import Self

from byzwire.common.components import Component, Registry, derived, setting


class Schedule(Component):
    name: str = "constant"
    warmup: int = setting(0, "The rounds over which the step first rises evenly.", ge=0)

    def resolve(self, rounds: int) -> Self:
        """The same schedule, over `rounds` unless it has a span of its own."""
        return self

    @property
    def span(self) -> int:
        """The round by which it has run its course, or 0 if there is none."""
        return 0

    def __call__(self, round: float) -> float:
        if round < self.warmup:
            return (round + 1) / (self.warmup + 1)
        return self.after_warmup(round - self.warmup)

    def after_warmup(self, round: float) -> float:
        return 1.0


class Linear(Schedule):
    """From 1 down to `final` at round `rounds`, where it stays."""

    name: str = "linear"
    rounds: int = derived("The round at which it reaches `final`; the run's last.", ge=1, lt=2**63)
    final: float = setting(0.01, "The multiple at the end.", ge=0, le=1)

    def resolve(self, rounds: int) -> Self:
        return self.filled(rounds=rounds)

    @property
    def span(self) -> int:
        return self.rounds

    def after_warmup(self, round: float) -> float:
        done = min(1.0, round / max(1, self.rounds - self.warmup))
        return self.final + (1 - self.final) * self.left(done)

    def left(self, done: float) -> float:
        return 1 - done


class Cosine(Linear):
    name: str = "cosine"

    def left(self, done: float) -> float:
        return round((1 + math.cos(math.pi * done)) / 2, 9)  # So that machines' last bits do not matter.


class Stepwise(Schedule):
    name: str = "step"
    every: int = setting(..., "The rounds between cuts.", ge=1)
    factor: float = setting(0.1, "What each cut multiplies the step by.", gt=0, le=1)

    def after_warmup(self, round: float) -> float:
        return self.factor ** int(round // self.every)


class InverseSqrt(Schedule):
    name: str = "inverse-sqrt"
    every: int = setting(100, "The round by which the step is 1/sqrt(2) of the first.", ge=1)

    def after_warmup(self, round: float) -> float:
        return 1 / math.sqrt(1 + round / self.every)


SCHEDULES: Registry[Schedule] = Registry("schedule", Schedule, Linear, Cosine, Stepwise, InverseSqrt)
