"""Expiry gives the same canopies however fast the records come."""

import json

import numpy as np
import pytest

from tests.service.harness import steps
from tests.service.test_state import call

AGE = 100
EXPIRING = {"input.time": "at", "canopy.expire_after": AGE, "canopy.warmup": 1}


def stream():
    random = np.random.default_rng(0)
    return (10 * random.integers(12, size=150)).tolist(), np.cumsum(random.integers(20, size=150)).tolist()


def founders_one_at_a_time(places, times):
    last, founders = {}, []
    for row, (place, time) in enumerate(zip(places, times, strict=True)):
        clock = times[row - 3] if row >= 3 else -np.inf
        founders.append(place not in last or last[place] < clock - AGE)
        last[place] = time
    assert sum(founders) > 40
    return founders


@pytest.mark.parametrize("at_once", [1, 150])
def test_a_worker_expires_on_time(rig, at_once):
    model, (places, times) = rig(EXPIRING), stream()
    worker = model.worker()
    for start in range(0, 150, at_once):
        model.send_vectors([[place] for place in places[start:][:at_once]], times[start:][:at_once])
        steps([worker], 2 * at_once)
    steps([worker], 10)
    assert [own["spawned"] for own in model.published("assignments")] == founders_one_at_a_time(places, times)


def test_a_file_expires_on_time(rig, tmp_path):
    places, times = stream()
    rows = "".join(f"{place},{time}\n" for place, time in zip(places, times, strict=True))
    (tmp_path / "rows.csv").write_text(f"x,at\n{rows}")
    lines = call(rig(EXPIRING), "cluster", tmp_path / "rows.csv").splitlines()
    spawned = [json.loads(line)["spawned"] for line in lines if line.startswith("{")]
    assert spawned == founders_one_at_a_time(places, times)
