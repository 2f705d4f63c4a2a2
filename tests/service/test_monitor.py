"""Metrics, probes, JSON logs and spikes."""

import json
import time
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_canopy.service import jobs
from stream_canopy.service.monitor import METRICS, PREFIX, monitoring
from tests.service.harness import blobs, steps


def get(port, path):
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as reply:
            return reply.status, reply.read().decode()
    except HTTPError as reply:
        return reply.code, reply.read().decode()


def settle(model, worker):
    for _ in range(3):
        model.clock.sleep(2)
        steps([worker], 4)


def test_the_probes_tell_the_truth(rig):
    model = rig({"canopy.max": 3})
    worker = model.worker()
    with monitoring(model.settings(), worker.vitals) as port:

        def assert_ready(said, status=503):
            assert get(port, "/live")[0] == 200
            assert get(port, "/ready")[0] == status and said in get(port, "/ready")[1]

        assert_ready("starting")
        settle(model, worker)
        assert_ready("warming up")
        model.send_vectors([[0], [10], [20]])
        settle(model, worker)
        assert_ready("ok", 200)
        model.send([b"bad"] * 200)
        settle(model, worker)
        assert_ready("every recent message was rejected")
        model.send_vectors([[0]] * 20)
        settle(model, worker)
        assert_ready("ok", 200)
        model.kafka.faults = lambda client, operation: "fail"
        settle(model, worker)
        assert_ready("waiting")
        model.kafka.faults = lambda client, operation: None
        model.send_vectors([[30]])
        settle(model, worker)
        assert_ready("canopy.max")
        model.clock.sleep(60)
        assert_ready("stalled")
        model.clock.sleep(300)
        assert get(port, "/live")[0] == 503 and get(port, "/other")[0] == 404


def test_every_metric_is_served_with_the_models_figures(rig):
    model = rig()
    model.send_vectors(blobs(300))
    model.send([b"bad"])
    (worker := model.worker()).run(until_idle=True)
    with monitoring(model.settings(), worker.vitals) as port:
        families = text_string_to_metric_families(get(port, "/metrics")[1])
    samples = [sample for family in families for sample in family.samples if sample.name.startswith(PREFIX)]
    values = {(s.name.removeprefix(PREFIX), s.labels.get("event")): s.value for s in samples}
    assert {name for name, _ in values} == METRICS.keys()
    assert [values[name, None] for name in ("messages_total", "rejected_total", "model_records")] == [
        301,
        1,
        300,
    ]
    assert values["model_clusters", None] == values["model_cluster_events_total", "created"] == 3


def test_json_logs_are_one_object_a_line(rig, kafka):
    model = rig({"monitor.log_format": "json", "monitor.port": 0}, kafka=kafka)
    model.send_vectors(blobs(50))
    model.send([b"bad"])
    lines = [json.loads(line) for line in model.command("run", "--until-idle")[1].splitlines()]
    assert any(line["level"] == "warning" and "rejected" in line["message"] for line in lines)


@pytest.mark.parametrize("mode", ["append", "upsert"])
@pytest.mark.parametrize(("age", "spikes"), [(0, 2), (86_400, 0)], ids=["live", "old records"])
def test_each_jump_in_one_clusters_rate_is_reported_once_unless_the_records_are_old(
    rig, monkeypatch, mode, age, spikes
):
    wall = SimpleNamespace(now=time.time())
    monkeypatch.setattr(jobs, "time", SimpleNamespace(time=lambda: wall.now))
    model = rig({"input.time": "at", "input.mode": mode, "canopy.warmup": 10})
    worker = model.worker()
    for arrivals in [20] * 9 + [400] * 3 + [0] * 6 + [1500]:
        wall.now += 30
        vectors = [[0]] * 20 + [[50]] * arrivals
        model.send_vectors(vectors, times=[wall.now - age] * len(vectors))
        steps([worker], 6)
        model.clock.sleep(30)
        steps([worker], 4)
    found = [event for event in model.published("clusters") if event["event"] == "spiking"]
    assert len(found) == spikes == sum(event["event"] == "spiking" for event in model.events())
    for event in found[:1]:
        assert event["center"] == [50] and event["rate"] > 4 * event["usual_rate"]
        assert event["usual_rate"] == pytest.approx(20 / 30, rel=0.1)
