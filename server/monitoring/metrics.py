"""The state of a run, for Prometheus. It is gathered when scraped, from counts that the run keeps anyway."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict
from typing import get_args

from prometheus_client.core import HistogramMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from byzwire.common.errors import Offence
from byzwire.common.storage.results import SCORES
from byzwire.common.wire.prometheus import family
from byzwire.server.coordinator import Coordinator
from byzwire.server.monitoring.meters import Durations
from byzwire.server.monitoring.progress import progress_of
from byzwire.server.monitoring.suspicion import Suspicion

_MOST_SECONDS_TO_LINGER = 20.0
_SECONDS_TO_SEND = 0.5
_BOUNDS = [*(float(f"{lead}e{power}") for power in range(-4, 3) for lead in (1, 2, 5)), float("inf")]


class RunCollector(Collector):
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._suspicion = coordinator.suspicion = Suspicion(coordinator.settings.workers)
        self._scrapes: deque[float] = deque(maxlen=2)
        self._end_seen = threading.Event()

    def await_last_scrape(self) -> None:
        """If someone scrapes regularly, let them see how the run ended."""
        if len(self._scrapes) == 2 and self._coordinator.status != "interrupted":
            self._end_seen.wait(min(2 * (self._scrapes[1] - self._scrapes[0]), _MOST_SECONDS_TO_LINGER))
            time.sleep(_SECONDS_TO_SEND)

    def collect(self) -> Iterator[Metric]:
        self._scrapes.append(time.monotonic())
        if self._coordinator.status:
            self._end_seen.set()
        for part in (self._progress, self._traffic, self._times, self._workers):
            yield from part()

    def _progress(self) -> Iterator[Metric]:
        coordinator, rounds, plan = self._coordinator, self._coordinator.rounds, self._coordinator.plan
        workers = len(rounds.members)
        for name, text, value in [
            ("rounds_total", "Rounds closed", rounds.round),
            ("planned_rounds", "Rounds to run", coordinator.settings.rounds),
            ("diverged", "1 if the model blew up or ended worse", coordinator.status == "diverged"),
            ("rejected_messages_total", "Messages that were not legal", rounds.rejected),
            ("missed_replies_total", "Rows left out of an aggregate", rounds.missed),
            ("workers", "Ids in the experiment", workers),
            ("workers_present", "Rows in the latest aggregate", None if rounds.first else rounds.present),
            ("workers_needed", "The quorum", plan.chain.quorum(workers, plan.tolerate)),
            *((name, "At the latest evaluation", coordinator.scores.get(name)) for name in SCORES),
        ]:
            if value is not None:
                yield family(name, text, (), [((), value)])

        own = (([name], score) for name, score in coordinator.scores.items() if name not in SCORES)
        yield family("figure", "The other figures of the latest evaluation", ["name"], own)

    def _traffic(self) -> Iterator[Metric]:
        meters, plan = self._coordinator.meters, self._coordinator.plan
        totals = (((layer, way), n) for layer, flow in meters.bytes().items() for way, n in flow.items())
        yield family("bytes_total", "Bytes on the wire", ("layer", "direction"), totals)
        messages = {worker: usage.message for worker, usage in meters.by_worker.copy().items()}
        samples = (
            ((worker, layer, way), count)
            for layer, flows in [("message", messages), ("socket", meters.read_sockets() or {})]
            for worker, flow in flows.items()
            for way, count in asdict(flow).items()
        )
        yield family("worker_bytes_total", "Bytes of one worker", ("worker", "layer", "direction"), samples)
        replies = sum(member.accepted for member in self._coordinator.rounds.members)
        dense = 2 * replies * plan.parameters.size * plan.parameters.dtype.itemsize
        yield family("dense_bytes_total", "Two dense vectors for each accepted reply", (), [((), dense)])

    def _times(self) -> Iterator[Metric]:
        meters = self._coordinator.meters
        phases = (([phase], seconds) for phase, seconds in meters.phases.items())
        yield family("phase_seconds_total", "Where the server's time went", ["phase"], phases)
        yield _histogram("round_duration_seconds", "From the broadcast to the step", meters.rounds)
        yield _histogram("reply_latency_seconds", "From a request to its accepted reply", meters.replies)
        latency = SummaryMetricFamily(
            "byzwire_worker_reply_latency_seconds", "From a request to its accepted reply", labels=["worker"]
        )
        for worker, usage in meters.by_worker.copy().items():
            latency.add_metric([str(worker)], usage.replies, usage.reply_seconds)
        yield latency

    def _workers(self) -> Iterator[Metric]:
        members = self._coordinator.rounds.members
        waited = [self._coordinator.meters.waited_for.get(member.worker, 0.0) for member in members]
        columns: list[tuple[str, str, list[float]]] = [
            ("worker_connected", "1 if connected", [member.connection is not None for member in members]),
            ("worker_rounds_total", "Rounds that used its row", [member.aggregated for member in members]),
            ("worker_waited_seconds_total", "Time by which it held up the rounds", waited),
            ("worker_suspicion", "How unlike the others its row is", self._suspicion.scores.tolist()),
        ]
        for name, text, values in columns:
            yield family(name, text, ["worker"], (([worker], value) for worker, value in enumerate(values)))
        figures = (((one.worker, name), value) for one in members for name, value in one.figures.items())
        yield family(
            "worker_reported", "As it last reported; nobody has checked", ("worker", "name"), figures
        )
        due = {member.worker: progress for member in members if (progress := progress_of(member))}
        steps = (([worker], progress.steps) for worker, progress in due.items())
        yield family("worker_reported_steps", "Its local steps so far in this round", ["worker"], steps)
        shares = (((worker, way), getattr(one, way)) for worker, one in due.items() for way in ("up", "down"))
        yield family(
            "worker_transfer_ratio", "How much has crossed this round", ("worker", "direction"), shares
        )
        offences = (((s.worker, kind), s.offences[kind]) for s in members for kind in get_args(Offence))
        yield family("worker_rejections_total", "Its illegal messages", ("worker", "reason"), offences)


def _histogram(name: str, text: str, durations: Durations) -> Metric:
    counts = durations.counts()
    buckets = [
        (str(top).replace("inf", "+Inf"), sum(n for seconds, n in counts if seconds <= top))
        for top in _BOUNDS
    ]
    return HistogramMetricFamily(f"byzwire_{name}", text, buckets, sum(seconds * n for seconds, n in counts))
