"""`byzwire worker`."""

import os
from pathlib import Path

import typer

from byzwire.cli.options import INSECURE, INTERRUPTED, KEYS, METRICS, SERVER, File, keys_from, option


def worker(
    file: File,
    server: str = SERVER,
    ids: list[int] = option(..., "N", "This worker's id; repeat for several.", "--id", env="ID"),
    keys: Path | None = KEYS,
    insecure: bool = INSECURE,
    data: Path | None = option(None, "PATH", "This worker's private data.", env="DATA"),
    attack: str | None = option(None, "NAME", "An attack's name, or a TOML table.", env="ATTACK"),
    state: Path | None = option(None, "DIR", "Where to keep checkpoints.", env="STATE"),
    patience: float = option(300, "SECONDS", "How long to wait for a server.", min=0, env="PATIENCE"),
    metrics: str | None = METRICS,
    overrides: list[str] = option([], "KEY=VALUE", "Change a setting.", "--set", env="SET"),
) -> None:
    """Be one worker. It may start before the server, and reconnects by itself."""
    from byzwire.common.config.reading import parse_component
    from byzwire.common.wire.grpc_options import split_address
    from byzwire.runtime import site
    from byzwire.runtime.settings import load
    from byzwire.worker import steps
    from byzwire.worker.attacks import ATTACKS

    split_address(server, "--server")
    credentials = keys_from(keys, insecure)
    chosen = parse_component(attack, ATTACKS, "--attack") if attack else None
    settings = load(file, overrides)
    signalled = site.work(settings, ids, server, credentials, data, chosen, state, patience, metrics)
    status = INTERRUPTED if signalled else 0
    if steps.of_this_process().computing:
        os._exit(status)  # An orderly exit would wait for the step, whose result nobody wants.
    raise typer.Exit(status)
