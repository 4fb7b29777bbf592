"""`byzwire keys`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from byzwire.cli.options import File, Overrides


def keys(
    file: File,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to make.")],
    hosts: Annotated[
        list[str] | None, Option("--host", metavar="NAME", help="A name or address by which workers call.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Make a TLS certificate, and one token per worker."""
    from byzwire.common.storage.keys import CERTIFICATE
    from byzwire.deploy.keys import make_keys
    from byzwire.runtime.settings import load

    workers = load(file, overrides or ()).workers
    make_keys(out, workers, hosts or [])
    print(f"Made keys for {workers} workers in {out}. The server needs the whole folder.")
    print(f"Give worker N only {CERTIFICATE} and worker-N.token.")
