"""`byzwire compose`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from byzwire.cli.options import File, Overrides


def compose(
    file: File,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to make.")],
    server_rate: Annotated[
        str | None, Option(metavar="RATE", help="Cap the server's link: 100mbit, or OUT/IN as 1gbit/100mbit.")
    ] = None,
    worker_rate: Annotated[
        str | None, Option(metavar="RATE", help="Cap each worker's link likewise.")
    ] = None,
    data: Annotated[
        str | None, Option(metavar="PATTERN", help="The workers' private files, as in shards/part-{id}.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Write a docker compose project: a container per worker, with Prometheus and Grafana."""
    from byzwire.deploy.compose_project import write_project
    from byzwire.runtime.settings import load

    write_project(settings := load(file, overrides or ()), out, server_rate, worker_rate, data)
    extras = " --build-arg 'EXTRAS=[torch]'" if settings.model.kind == "torch" else ""
    print(f"Wrote {out}. Start it there with `docker compose up`, and watch at http://127.0.0.1:3000.")
    print(f"First build its image, in a clone: docker build -f docker/Dockerfile -t byzwire:local{extras} .")
