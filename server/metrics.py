"""The state of a run, for Prometheus. It is read when scraped, so it costs the rounds nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from byzwire.common.errors import InputError
from byzwire.common.wire.transport import split_address
from byzwire.server.training import Training


class RunCollector(Collector):
    training: Training | None = None

    def collect(self) -> Iterator[Metric]:
        if self.training is None:
            return
        rounds = self.training.rounds
        yield CounterMetricFamily("byzwire_rounds", "Rounds closed", rounds.round)
        yield CounterMetricFamily(
            "byzwire_rejected_messages", "Messages that were not legal", rounds.rejected
        )
        yield CounterMetricFamily("byzwire_missed_replies", "Rows left out of an aggregate", rounds.missed)
        for name, value in self.training.scores.items():
            if value is not None:
                yield GaugeMetricFamily(f"byzwire_{name}", "At the latest evaluation", value)
        traffic = CounterMetricFamily("byzwire_bytes", "Bytes on the wire", labels=["layer", "direction"])
        for layer, flow in self.training.meters.bytes().items():
            for direction, count in flow.items():
                if count is not None:
                    traffic.add_metric([layer, direction], count)
        connected = GaugeMetricFamily("byzwire_worker_connected", "1 if connected", labels=["worker"])
        aggregated = CounterMetricFamily(
            "byzwire_worker_rounds", "Rounds that used its row", labels=["worker"]
        )
        for seat in rounds.seats:
            connected.add_metric([str(seat.worker)], seat.connection is not None)
            aggregated.add_metric([str(seat.worker)], seat.aggregated)
        yield from (traffic, connected, aggregated)


@contextmanager
def exporting(address: str) -> Iterator[RunCollector]:
    host, port = split_address(address, "--metrics")
    registry, collector = CollectorRegistry(), RunCollector()
    registry.register(collector)
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host.strip("[]"), registry)
    except OSError as error:
        raise InputError(f"--metrics {address}: cannot listen there: {error.strerror}") from None
    try:
        yield collector
    finally:
        server.shutdown()
        server.server_close()
