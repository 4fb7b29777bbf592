"""`byzwire compose`."""

from pathlib import Path

from byzwire.cli.options import OVERRIDES, File, option


def compose(
    file: File,
    out: Path = option(..., "DIR", "The folder to make."),
    server_rate: str | None = option(
        None, "RATE", "Cap the server's link: 100mbit, or OUT/IN as 1gbit/100mbit."
    ),
    worker_rate: str | None = option(None, "RATE", "Cap each worker's link likewise."),
    data: str | None = option(None, "PATTERN", "The workers' private files, as in shards/part-{id}."),
    overrides: list[str] = OVERRIDES,
) -> None:
    """Write a docker compose project: a container per worker, with Prometheus and Grafana."""
    from byzwire.deploy.compose_project import write_project
    from byzwire.runtime.settings import load

    write_project(settings := load(file, overrides), out, server_rate, worker_rate, data)
    wanted = {kind: settings.model.kind == kind for kind in ("torch", "huggingface")}
    names = ",".join(
        name for name, needed in (wanted | {"tensorboard": settings.tensorboard}).items() if needed
    )
    extras = f" --build-arg 'EXTRAS=[{names}]'" if names else ""
    print(f"Wrote {out}. Start it there with `docker compose up`, and watch at http://127.0.0.1:3000.")
    print(f"First build its image, in a clone: docker build -f docker/Dockerfile -t byzwire:local{extras} .")
