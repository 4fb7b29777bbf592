"""The HTTP endpoint from which Prometheus reads a process's metrics."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from byzwire.common.errors import InputError
from byzwire.common.wire.grpc_options import split_address

Sample = tuple[Sequence[object], float | None]  # Its labels' values, and its own. None: not measured.


def family(name: str, text: str, labels: Sequence[str], samples: Iterable[Sample]) -> Metric:
    """A counter if `name` ends in _total, and otherwise a gauge."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"byzwire_{name}", text, labels=labels)
    for values, number in samples:
        if number is not None:
            metric.add_metric([str(value) for value in values], number)
    return metric


@contextmanager
def exporting(address: str) -> Iterator[CollectorRegistry]:
    host, port = split_address(address, "--metrics")
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host.strip("[]"), registry)
    except OSError as error:
        raise InputError(f"--metrics {address}: cannot listen there: {error.strerror}") from None
    try:
        yield registry
    finally:
        server.shutdown()
        server.server_close()
