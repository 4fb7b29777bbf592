"""`byzwire keys`."""

from pathlib import Path

from byzwire.cli.options import OVERRIDES, File, option


def keys(
    file: File,
    out: Path = option(..., "DIR", "The folder to make."),
    hosts: list[str] = option([], "NAME", "A name or address by which workers call.", "--host"),
    overrides: list[str] = OVERRIDES,
) -> None:
    """Make a TLS certificate, and one token per worker."""
    from byzwire.common.storage.keys import CERTIFICATE
    from byzwire.deploy.keys import make_keys
    from byzwire.runtime.settings import load

    workers = load(file, overrides).workers
    make_keys(out, workers, hosts)
    print(f"Made keys for {workers} workers in {out}. The server needs the whole folder.")
    print(f"Give worker N only {CERTIFICATE} and worker-N.token.")
