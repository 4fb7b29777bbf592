"""`byzwire check`."""

from byzwire.cli.options import OVERRIDES, File


def check(file: File, overrides: list[str] = OVERRIDES) -> None:
    """Test an experiment's own code: on the network, across a resume, and with a late worker."""
    from byzwire.runtime import checking

    for test in checking.check(file, overrides):
        print(f"passed: {test}")
