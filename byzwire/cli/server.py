"""`byzwire server`."""

from pathlib import Path

from byzwire.cli.options import INSECURE, KEYS, METRICS, OVERRIDES, RESUME, STARTED, File, keys_from, option


def server(
    file: File,
    listen: str = option(..., "HOST:PORT", "Where to listen; 0.0.0.0 is every interface."),
    out: Path = option(..., "DIR", "The run's folder."),
    keys: Path | None = KEYS,
    insecure: bool = INSECURE,
    metrics: str | None = METRICS,
    pace: float = option(0, "SECONDS", "Slow the rounds down, to watch them.", min=0, env="PACE"),
    overrides: list[str] = OVERRIDES,
    resume: bool = RESUME,
) -> None:
    """Be the parameter server of workers that are started elsewhere."""
    from byzwire.cli import display
    from byzwire.common.wire.grpc_options import split_address
    from byzwire.runtime.job import Job
    from byzwire.runtime.serving import serve
    from byzwire.runtime.settings import load

    split_address(listen, "--listen")
    credentials = keys_from(keys, insecure)
    job = Job(load(file, overrides), out, resume, STARTED, display.progress)
    display.conclude(serve(job, listen, credentials, metrics, pace), job)
