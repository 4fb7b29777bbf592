"""`byzwire check`."""

from byzwire.cli.options import File, Overrides


def check(file: File, overrides: Overrides = None) -> None:
    """Test an experiment's own code: on the network, across a resume, and with a late worker."""
    from byzwire.runtime import checking

    for test in checking.check(file, overrides or ()):
        print(f"passed: {test}")
