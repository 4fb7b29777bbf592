"""The failures that have a meaning for users. Each message names the cause and, where it can, the mend."""


class InputError(ValueError):
    """The settings, the data or an argument cannot be used. The command line exits with status 2."""


class RunError(RuntimeError):
    """A run that had valid input cannot go on. The command line exits with status 1."""


class ProtocolError(Exception):
    """A message from the other end is not legal. Whoever raises this has changed no state."""
