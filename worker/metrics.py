"""A worker's own account of its work, for Prometheus."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from byzwire.common.wire.prometheus import family
from byzwire.worker.client import Client


class ClientCollector(Collector):
    def __init__(self, clients: Sequence[Client]) -> None:
        self._clients = clients

    def collect(self) -> Iterator[Metric]:
        clients = [(client.participant.worker, client) for client in self._clients]
        connected = (([worker], client.connected) for worker, client in clients)
        yield family("client_connected", "1 if it has a server", ["worker"], connected)
        seconds = (([worker], client.compute_seconds) for worker, client in clients)
        yield family("client_compute_seconds_total", "Time spent on making replies", ["worker"], seconds)
        rows = (([worker], client.participant.algorithm.loss.evaluations) for worker, client in clients)
        yield family("client_gradient_evaluations_total", "Per-row gradients computed", ["worker"], rows)
        up = [([worker, "up"], client.bytes_up) for worker, client in clients]
        down = [([worker, "down"], client.bytes_down) for worker, client in clients]
        yield family("client_bytes_total", "Message bytes", ["worker", "direction"], up + down)
