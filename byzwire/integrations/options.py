"""The arguments by which a site joins, checked before it calls anyone."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from byzwire.common.config.reading import parse_component
from byzwire.common.errors import InputError
from byzwire.common.storage.checkpoints import CheckpointStore
from byzwire.common.storage.keys import CERTIFICATE, chosen_keys
from byzwire.common.wire.grpc_options import split_address
from byzwire.runtime.site import store_in
from byzwire.worker.attacks import ATTACKS
from byzwire.worker.attacks.base import BaseAttack
from byzwire.worker.connection import Route

PATIENCE = 3600.0


class SiteOptions(NamedTuple):
    id: int
    route: Route
    store: CheckpointStore | None
    attack: BaseAttack | None


def site_options(
    address: str,
    id: int,
    keys: str | PathLike[str] | None = None,
    insecure: bool = False,
    state: str | PathLike[str] | None = None,
    attack: str | Mapping[str, Any] | None = None,
    patience: float = PATIENCE,
) -> SiteOptions:
    split_address(address, "address")
    if not isinstance(id, int | np.integer) or id < 0:
        raise InputError(f"id: give this site's number, from 0, not {id!r}")
    route = Route(address, patience=patience)
    if credentials := chosen_keys(keys, insecure):
        route = Route(address, credentials.token(id), credentials.read(CERTIFICATE), patience)
    chosen = parse_component(attack, ATTACKS, "attack") if attack else None
    if chosen:
        chosen.watches(0, private=True)
    return SiteOptions(int(id), route, store_in(Path(state), id) if state else None, chosen)
