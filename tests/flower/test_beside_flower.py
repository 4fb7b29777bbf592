"""With the real flwr package, which needs an environment of its own: `make test-flower`."""

import os
import sys
from pathlib import Path

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

import numpy as np
from flwr.server.strategy.aggregate import aggregate

import byzwire
from byzwire.deploy.keys import make_keys
from support.processes import free_address
from support.sites import FEDAVG, Run

EXAMPLE = Path(__file__).parents[2] / "examples/flower"


def test_the_example_trains_over_tls(processes, tmp_path):
    make_keys(tmp_path / "keys", 4, [])
    address = free_address()
    roles = ["server", 0, 1, 2, 3]
    server, *sites = (
        processes.start(EXAMPLE / "run.py", role, address, command=sys.executable) for role in roles
    )
    assert [site.succeed() for site in sites] == [""] * 4
    assert float(server.succeed().split()[-1]) > 0.92


def test_identity_links_and_the_mean_are_flowers_fedavg(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    from client import DigitsClient

    clients = [DigitsClient(part) for part in range(4)]
    theirs = clients[0].get_parameters({})
    for _ in range(6):
        theirs = aggregate([(client.fit(theirs, {})[0], 1) for client in clients])
    with Run(clients[0].get_parameters({}), FEDAVG | {"rounds": 6, "workers": 4}) as run:
        sites = [
            run.submit(byzwire.join_flower, client.to_client(), run.address, id=n, insecure=True)
            for n, client in enumerate(clients)
        ]
    for site in sites:
        for ours, expected in zip(site.result(), theirs, strict=True):
            np.testing.assert_allclose(ours, expected, atol=2e-6)
