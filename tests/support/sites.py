"""`byzwire.serve` and sites with loops of their own, as threads of the test's process, over real gRPC."""

import threading
from concurrent.futures import Future

import numpy as np

import byzwire
from support.processes import PATIENCE, free_address

FEDAVG = {
    "method": {"uplink": "identity", "downlink": "identity", "momentum": 0.0},
    "defense": {"chain": ["mean"]},
}


def in_thread(function, *arguments, **options):
    future = Future()

    def work():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


class Run:
    """Leaving it waits for the server and for every site. `result` is then the server's."""

    def __init__(self, model, experiment, **options):
        self.address, self.sites = free_address(), []
        self.server = in_thread(
            byzwire.serve, model, experiment, listen=self.address, insecure=True, **options
        )

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind is None:
            for site in self.sites:
                site.result(PATIENCE)
            self.result = self.server.result(PATIENCE)

    def submit(self, function, *arguments, **options):
        self.sites.append(in_thread(function, *arguments, **options))
        return self.sites[-1]

    def join(self, model, worker, **options):
        return byzwire.join(model, self.address, id=worker, insecure=True, **options)

    def descend(self, workers, **options):
        return [self.submit(descend, self.address, worker, **options) for worker in workers]


def first_arrays(size=3000):
    return {"w": np.zeros((size // 10, 10), np.float32), "b": np.ones(7, np.float32)}


def target(name, shape, worker):
    common = np.random.default_rng(len(shape)).normal(size=shape)
    return common + 0.1 * np.random.default_rng([worker, ord(name)]).normal(size=shape)


def pull(model, worker):
    """Half of the way to the site's own target."""
    for name, array in model.items():
        array += 0.5 * (target(name, array.shape, worker) - array)


def descend(address, worker, model=None, each_round=lambda site: None, **options):
    """A site whose round is one `pull`, until the run is over or `each_round` gives True. Gives its model."""
    model = model or first_arrays()
    with byzwire.join(model, address, id=worker, **({"insecure": True} | options)) as site:
        while site.running and not each_round(site):
            pull(model, worker)
            site.sync(loss=float(np.square(model["b"] - target("b", (7,), worker)).mean()))
    return model
