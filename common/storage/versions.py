"""The format version that this release writes into each kind of file. It reads the earlier ones too."""

from byzwire.common.errors import InputError

CHECKPOINT = 3
MODEL = SUMMARY = SWEEP = AUDIT = 1


def require_known(path: object, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(f"{path} was written by a newer byzwire; upgrade to read it")
