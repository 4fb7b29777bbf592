"""`byzwire server`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from byzwire.cli.options import STARTED, File, Insecure, KeysFolder, Metrics, Overrides, Resume, keys_from


def server(
    file: File,
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Where to listen; 0.0.0.0 is every interface.")],
    out: Annotated[Path, Option(metavar="DIR", help="The run's folder.")],
    keys: KeysFolder = None,
    insecure: Insecure = False,
    metrics: Metrics = None,
    pace: Annotated[
        float,
        Option(metavar="SECONDS", envvar="BYZWIRE_PACE", min=0, help="Slow the rounds down, to watch them."),
    ] = 0,
    overrides: Overrides = None,
    resume: Resume = False,
) -> None:
    """Be the parameter server of workers that are started elsewhere."""
    from byzwire.cli import display
    from byzwire.common.wire.grpc_options import split_address
    from byzwire.runtime.job import Job
    from byzwire.runtime.serving import serve
    from byzwire.runtime.settings import load

    split_address(listen, "--listen")
    credentials = keys_from(keys, insecure)
    job = Job(load(file, overrides or ()), out, resume, STARTED, display.progress)
    display.conclude(serve(job, listen, credentials, metrics, pace), job)
