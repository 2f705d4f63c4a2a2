"""A worker's Prometheus metrics and its liveness and readiness, over HTTP."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer
from typing import get_args

import msgspec
from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from stream_canopy.config import Settings
from stream_canopy.errors import CanopyError
from stream_canopy.service.vitals import Vitals
from stream_canopy.store import workers
from stream_canopy.store.connection import Store

PREFIX = "stream_canopy_"
# Every worker reports the same `model_` values, from Redis.
METRICS = {
    "messages_total": "Messages that this worker has committed.",
    "rejected_total": "Messages that this worker has rejected.",
    "batches_total": "Batches that this worker has committed.",
    "batch_seconds_total": "Time from decoding those batches to committing them.",
    "lag": "Offsets between this worker's cursors and the ends of their partitions.",
    "partitions": "Input partitions that this worker owns.",
    "state": "1 for the state that this worker is in.",
    "ready": "1 if /ready answers 200.",
    "refinement_failed": "1 if this worker's latest refinement failed.",
    "model_records": "Records counted; in upsert mode, live records.",
    "model_canopies": "Canopies.",
    "model_canopies_limit": "The setting canopy.max.",
    "model_clusters": "Live clusters.",
    "model_misfit": "1 if the thresholds have stopped fitting.",
    "model_refinement_seconds": "How long the last refinement took.",
    "model_cluster_events_total": "Cluster events, by kind.",
}
_EVENTS = ("created", "updated", "merged", "split", "retired", "spiking")

Readings = dict[str, float | dict[str, float]]


class _Collector:
    def __init__(self, settings: Settings, vitals: Vitals) -> None:
        self._settings, self._vitals, self._store = settings, vitals, Store(settings)

    def collect(self) -> Iterator[Metric]:
        readings = self._of_worker()
        with suppress(CanopyError):  # `state` tells of an outage
            readings |= self._of_model()
        for name, reading in readings.items():
            family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            label = ["state" if name == "state" else "event"] if isinstance(reading, dict) else []
            metric = family(PREFIX + name, METRICS[name], labels=["model", *label])
            for key, value in reading.items() if isinstance(reading, dict) else [("", reading)]:
                metric.add_metric([self._settings.name, key], value)
            yield metric

    def _of_worker(self) -> Readings:
        vitals, heartbeat = self._vitals, self._vitals.heartbeat
        return {
            "messages_total": vitals.messages,
            "rejected_total": vitals.rejected,
            "batches_total": vitals.batches,
            "batch_seconds_total": vitals.batch_seconds,
            "lag": heartbeat.lag,
            "partitions": len(heartbeat.partitions),
            "state": {state: state == heartbeat.state for state in get_args(workers.State)},
            "ready": vitals.unready() is None,
            "refinement_failed": vitals.refinement_failed,
        }

    def _of_model(self) -> Readings:
        keys = self._store.keys
        with self._store.redis() as client:
            pipeline = client.pipeline(transaction=False).hget(keys.meta, "records")
            pipeline.hlen(keys.centers).hlen(keys.clusters).hmget(keys.head, ["misfit", "report", *_EVENTS])
            records, canopies, clusters, (misfit, report, *events) = pipeline.execute()
        return {
            "model_records": int(records or 0),
            "model_canopies": canopies,
            "model_canopies_limit": self._settings.canopy.max,
            "model_clusters": clusters,
            "model_misfit": bool(misfit),
            "model_refinement_seconds": msgspec.json.decode(report)["seconds"] if report else 0,
            "model_cluster_events_total": {e: int(n or 0) for e, n in zip(_EVENTS, events, strict=True)},
        }


@contextmanager
def monitoring(settings: Settings, vitals: Vitals) -> Iterator[int]:
    """Serves from a thread, and gives the port."""
    metrics = CollectorRegistry()
    metrics.register(_Collector(settings, vitals))
    ProcessCollector(registry=metrics)
    probes = {"/live": vitals.stuck, "/ready": vitals.unready}

    class Handler(MetricsHandler):
        registry, timeout = metrics, 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                return super().do_GET()
            problem = probes[path]() if path in probes else "try /metrics, /live or /ready"
            self.send_response(404 if path not in probes else 503 if problem else 200)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{problem or 'ok'}\n".encode())
            return None

    host, port = settings.monitor.host, settings.monitor.port or 0
    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise CanopyError(f"cannot listen on {host} port {port} (monitor.port): {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="monitor", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
