"""The settings as a server describes them to a site, which takes them as data and as nothing more."""

import json

import numpy as np

from byzwire.common.config.plan import Plan
from byzwire.common.config.reading import plain
from byzwire.common.config.schema import LOOPS_OWN_KEYS, Settings
from byzwire.common.errors import InputError
from byzwire.common.numerics import ParameterSpec
from byzwire.proto.byzwire_pb2 import Description


def for_sites(settings: Settings) -> str | None:
    """The server keeps its files, its model and its chain to itself. None: sites cannot take part."""
    if settings.why_not_own_loops():
        return None
    table = {key: value for key, value in settings.as_table().items() if key in Settings.model_fields}
    table.pop("data", None)
    table["model"], table["defense"]["chain"] = {"kind": "external"}, ["mean"]
    table["method"] = {key: value for key, value in table["method"].items() if key not in LOOPS_OWN_KEYS}
    return json.dumps(table)


def _refuse(path: str) -> str:
    raise ValueError(f"they name {path[:80]!r}, and a site opens no file that the server names")


def plan_of(description: Description) -> Plan:
    try:
        # Every path and all code is located through the context before it is touched.
        settings = Settings.model_validate(plain(json.loads(description.settings)), context=_refuse)
        if not settings.model.EXTERNAL:
            raise ValueError("the model is not external")
    except ValueError as error:
        raise InputError(f"the server's settings cannot be used here: {error}") from None
    shapes = {tensor.name: tuple(tensor.shape) for tensor in description.tensors}
    statistics = frozenset(tensor.name for tensor in description.tensors if tensor.statistic)
    return Plan(settings, ParameterSpec(shapes, np.dtype(settings.precision), statistics))
