"""The failures that have a meaning for users. Each message names the cause and, where it can, the mend."""

from typing import Literal

Offence = Literal["malformed", "out_of_turn", "not_finite", "overflow"]


class InputError(ValueError):
    """The settings, the data or an argument cannot be used. The command line exits with status 2."""


class RunError(RuntimeError):
    """A run that had valid input cannot go on. The command line exits with status 1."""


class ProtocolError(Exception):
    """A message from the other end is not legal. Whoever raises this has changed no state."""

    def __init__(self, problem: str, kind: Offence = "malformed") -> None:
        super().__init__(problem)
        self.kind = kind


class ReloadError(Exception):
    """The data must be loaded again with these settings, as only the model could show."""

    def __init__(self, **changes: object) -> None:
        self.changes = changes
