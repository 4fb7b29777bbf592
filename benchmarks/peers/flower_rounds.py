"""Time Flower over gRPC. Usage: flower_rounds.py STRATEGY CLIENTS ARRAYS DIM ROUNDS"""

import time

STARTED = time.monotonic()

import json  # noqa: E402
import socket  # noqa: E402
import subprocess  # noqa: E402
import sys  # noqa: E402

import flwr  # noqa: E402
import numpy as np  # noqa: E402
from timing import loopback_bytes, peak_bytes  # noqa: E402


class Client(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        return [0.9 * array for array in parameters], 1, {}


def serve(name, count, arrays, dim, rounds):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    marks = []
    strategy = getattr(flwr.server.strategy, name)(
        min_fit_clients=count,
        min_available_clients=count,
        fraction_evaluate=0.0,
        initial_parameters=flwr.common.ndarrays_to_parameters(
            np.array_split(np.ones(dim, np.float32), arrays)
        ),
        evaluate_fn=lambda *_: marks.append((time.monotonic(), loopback_bytes())),
    )
    clients = [subprocess.Popen([sys.executable, __file__, address]) for _ in range(count)]
    try:
        config = flwr.server.ServerConfig(num_rounds=rounds)
        flwr.server.start_server(server_address=address, config=config, strategy=strategy)
    finally:
        for client in clients:
            client.kill()
            client.wait()
    seconds, sent = np.median(np.diff(marks[1:], axis=0), axis=0)
    startup = marks[1][0] - STARTED - seconds
    print(json.dumps({"ms": 1000 * seconds, "bytes": sent, "startup": startup, "peak": peak_bytes()}))


if len(sys.argv) == 2:
    flwr.client.start_client(server_address=sys.argv[1], client=Client().to_client(), max_retries=20)
else:
    serve(sys.argv[1], *map(int, sys.argv[2:]))
