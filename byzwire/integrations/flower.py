"""`byzwire.join_flower`: a Flower NumPyClient as a site. It imports no flwr."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from byzwire.common.errors import InputError
from byzwire.common.models.external import is_floating
from byzwire.common.numerics import Array
from byzwire.common.wire.figures import legal_figures
from byzwire.integrations.options import SiteOptions, site_options
from byzwire.integrations.site import Site
from byzwire.proto.byzwire_pb2 import Description

Config = Mapping[str, Any]


class _ClientSite(Site):
    """A client's arrays have no names, so they take the server's."""

    SHARES_ARRAYS = False

    def __init__(self, arrays: list[Array], options: SiteOptions) -> None:
        self._arrays, self._named = arrays, dict[str, Array]()
        super().__init__(self._named, options)

    def _match(self, description: Description) -> None:
        places = [place for place, array in enumerate(self._arrays) if is_floating(array)]
        tensors = list(description.tensors)
        if len(places) != len(tensors):
            raise InputError(
                f"the client has {len(places)} arrays of floating point, and the server {len(tensors)}; "
                "give byzwire.serve the client's get_parameters({})"
            )
        if not description.ordered:  # A file keeps no order, so only the shapes can say which is which.
            if len({tuple(tensor.shape) for tensor in tensors}) < len(tensors):
                raise InputError(
                    "the order of the server's tensors is unknown; name them 0, 1, 2 in model.init"
                )
            tensors.sort(key=lambda tensor: tuple(tensor.shape))
            places.sort(key=lambda place: self._arrays[place].shape)
        self._places = {tensor.name: place for tensor, place in zip(tensors, places, strict=True)}
        self.put(self._arrays)
        super()._match(description)

    def put(self, arrays: list[Array]) -> None:
        """Take copies, since the client may still hold its own."""
        if len(arrays) != len(self._arrays):
            raise InputError(f"`fit` gave {len(arrays)} arrays, and `get_parameters` {len(self._arrays)}")
        self._arrays = [np.array(array) for array in arrays]
        self._named.update({name: self._arrays[place] for name, place in self._places.items()})

    def arrays(self) -> list[Array]:
        return list(self._arrays)


def join_flower(
    client: Any, address: str, *, config: Config | Callable[[int], Config] | None = None, **options: Any
) -> list[Array]:
    """Run a Flower NumPyClient, unchanged, as one site of a run. Each round is one call of its `fit`.

    Args:
        client: It needs `get_parameters` and `fit`. Its count of examples could be a lie, and is ignored.
        address: The server's, as HOST:PORT.
        config: What `fit` gets beside `server_round`, which counts from 1; or a function of that round.
        options: `id`, `keys`, `insecure`, `state`, `attack` and `patience`, as for `join`.

    Returns the saved model, as the client's list of arrays. The client gets it too, by its `evaluate`.
    """
    client = getattr(client, "numpy_client", client)  # What its `to_client()` wraps.
    if not (first := [np.asarray(array) for array in client.get_parameters({})]):
        raise InputError("the client's `get_parameters` gives no arrays, and byzwire needs their shapes")

    def config_for(round: int) -> dict[str, Any]:
        return {"server_round": round, **(config(round) if callable(config) else config or {})}

    with _ClientSite(first, site_options(address, **options)) as site:
        while site.running:
            arrays, _, metrics = client.fit(site.arrays(), config_for(site.round + 1))
            site.put(arrays)
            numbers = {name: float(value) for name, value in metrics.items() if isinstance(value, Real)}
            site.sync(**legal_figures(numbers))
    if hasattr(client, "evaluate"):
        client.evaluate([array.copy() for array in site.arrays()], config_for(site.round))
    return site.arrays()
