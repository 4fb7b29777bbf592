"""`byzwire worker`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from byzwire.cli.options import INTERRUPTED, Address, File, Insecure, KeysFolder, Metrics, keys_from


def worker(
    file: File,
    server: Address,
    ids: Annotated[
        list[int],
        Option("--id", metavar="N", envvar="BYZWIRE_ID", help="This worker's id; repeat for several."),
    ],
    keys: KeysFolder = None,
    insecure: Insecure = False,
    data: Annotated[
        Path | None, Option(metavar="PATH", envvar="BYZWIRE_DATA", help="This worker's private data.")
    ] = None,
    attack: Annotated[
        str | None, Option(metavar="NAME", envvar="BYZWIRE_ATTACK", help="An attack's name, or a TOML table.")
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="DIR", envvar="BYZWIRE_STATE", help="Where to keep checkpoints.")
    ] = None,
    patience: Annotated[
        float,
        Option(metavar="SECONDS", envvar="BYZWIRE_PATIENCE", min=0, help="How long to wait for a server."),
    ] = 300,
    metrics: Metrics = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", envvar="BYZWIRE_SET", help="Change a setting.")
    ] = None,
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
    settings = load(file, overrides or ())
    signalled = site.work(
        settings,
        ids,
        server,
        credentials,
        shard=data,
        attack=chosen,
        state=state,
        patience=patience,
        metrics=metrics,
    )
    status = INTERRUPTED if signalled else 0
    if steps.of_this_process().computing:
        os._exit(status)  # An orderly exit would wait for the step, whose result nobody wants.
    raise typer.Exit(status)
