"""A warm-up that meets many messages and few usable records."""

import logging

import pytest

from stream_canopy.service import warmup
from tests.service.harness import blobs, steps

AUTO = {"canopy.t1": "auto", "canopy.t2": "auto"}


@pytest.mark.parametrize("ballast", [{"level": "debug", "vector": [0, 0]}, {"vector": "x"}])
def test_heavy_messages_are_read_again_and_never_force_thresholds_from_a_few_records(
    rig, monkeypatch, ballast
):
    monkeypatch.setattr(warmup, "_MOST_BYTES", 20_000)
    model = rig(AUTO | {"input.where": {"level": {"not": "debug"}}})
    worker = model.worker()
    for part in range(3):
        model.send_vectors(blobs(5, seed=part))
        model.send([ballast] * 200)
        steps([worker], 10)
        model.clock.sleep(2)
        steps([worker], 2)  # idle, when it would commit how far it has read
    assert "t2" not in model.hash("meta") and not worker._intake.runs
    assert model.kafka.group_offsets(model.name) == {0: 0}
    model.send_vectors(blobs(300))
    steps([worker], 20)
    meta = model.hash("meta")
    assert len(model.assignments()) == 315 and int(meta.get("filtered") or meta["rejected"]) == 600


@pytest.mark.parametrize("records, logged", [(0, 1), (20_000, 0)])
def test_only_a_warm_up_that_waits_for_records_is_logged(rig, caplog, records, logged):
    caplog.set_level(logging.INFO)
    model = rig(AUTO)
    model.send_vectors(blobs(records))
    steps([model.worker()], 15)
    assert caplog.text.count("Warming up") == logged
