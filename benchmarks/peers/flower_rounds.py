"""Time Flower's FedMedian over gRPC with 16 client processes. Usage: flower_rounds.py DIM ROUNDS"""

import time

STARTED = time.monotonic()

import json  # noqa: E402
import socket  # noqa: E402
import subprocess  # noqa: E402
import sys  # noqa: E402

import flwr  # noqa: E402
import numpy as np  # noqa: E402
from timing import loopback_bytes  # noqa: E402

CLIENTS = 16


class Client(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        return [0.9 * parameters[0]], 1, {}


def serve(dim, rounds):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    marks = []
    strategy = flwr.server.strategy.FedMedian(
        min_fit_clients=CLIENTS,
        min_available_clients=CLIENTS,
        fraction_evaluate=0.0,
        initial_parameters=flwr.common.ndarrays_to_parameters([np.ones(dim, np.float32)]),
        evaluate_fn=lambda *_: marks.append((time.monotonic(), loopback_bytes())),
    )
    clients = [subprocess.Popen([sys.executable, __file__, address]) for _ in range(CLIENTS)]
    try:
        config = flwr.server.ServerConfig(num_rounds=rounds)
        flwr.server.start_server(server_address=address, config=config, strategy=strategy)
    finally:
        for client in clients:
            client.kill()
            client.wait()
    seconds, sent = np.median(np.diff(marks[1:], axis=0), axis=0)
    print(json.dumps({"ms": 1000 * seconds, "bytes": sent, "startup": marks[1][0] - STARTED - seconds}))


if len(sys.argv) == 2:
    flwr.client.start_client(server_address=sys.argv[1], client=Client().to_client(), max_retries=20)
else:
    serve(*map(int, sys.argv[1:]))
