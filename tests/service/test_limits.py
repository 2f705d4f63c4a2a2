"""Expiry, fading and full models."""

import numpy as np
import pytest

from stream_canopy.engine.limits import Full
from stream_canopy.store import commit
from tests.service.harness import blobs, steps

DAY, START = 86_400, 1_700_000_000
EXPIRING = {"input.time": "at", "canopy.expire_after": "10d"}


def at(model, place, day, times=5, **where):
    model.send_vectors([[place]] * times, times=[START + day * DAY] * times, **where)


def places(model):
    return {center[0]: canopy for canopy, center in model.centers().items()}


def test_an_expired_canopy_leaves_nothing_and_its_id_is_not_used_again(rig):
    model = rig(EXPIRING)
    for place, day in ((0, 0), (10, 5), (20, 6)):
        at(model, place, day)
    model.run()
    before = places(model)
    at(model, 20, 11)
    model.run()
    at(model, 30, 12)
    model.run()
    after = places(model)
    assert after.keys() == {10, 20, 30} and after[30] not in before.values()
    assert (after[10], after[20]) == (before[10], before[20])
    assert {"event": "expired", "canopy": before[0]} in model.events()
    assert sorted(cluster["size"] for cluster in model.clusters().values()) == [5, 5, 10]
    for key in ("origins", "stats", "samples"):
        assert not any(field.startswith(before[0].encode()) for field in model.redis.hkeys(model.key(key)))


@pytest.mark.parametrize("last", [True, False])
def test_one_record_from_ten_years_ahead_expires_and_fades_nothing(rig, last):
    model = rig(EXPIRING | {"refine.half_life": "30d"})
    at(model, 0, 0)
    at(model, 10, 0)
    at(model, 10, 3650, times=1)
    at(model, 10, 0, times=0 if last else 1)
    model.run()
    assert places(model).keys() == {0, 10}
    assert sorted(cluster["size"] for cluster in model.clusters().values()) == [5, 6 if last else 7]


def test_a_stray_time_that_is_alone_in_its_partition_does_not_move_the_clock(rig):
    model = rig(EXPIRING | {"refine.half_life": "30d"}, partitions=2)
    at(model, 0, 0, partition=0)
    at(model, 10, 0, partition=0)
    at(model, 10, 3650, times=1, partition=1)
    model.run()
    assert sorted(cluster["size"] for cluster in model.clusters().values()) == [5, 6]


def test_a_full_model_goes_on_when_the_waiting_records_make_canopies_expire(rig):
    model = rig(EXPIRING | {"canopy.max": 2})
    for place, day in ((0, 0), (10, 0), (20, 30)):
        at(model, place, day)
    model.run()
    assert places(model).keys() == {20} and len(model.assignments()) == 15


def test_clusters_follow_an_eviction_that_leaves_the_totals_as_they_were(rig):
    model = rig({"canopy.max": 3, "canopy.when_full": "evict", "input.time": "at", "canopy.warmup": 1})
    worker = model.worker()
    for day in range(4):
        at(model, 10 * day, day, times=1)
        for _ in range(2):
            model.clock.sleep(60)
            steps([worker], 6)
    assert sorted(cluster["center"] for cluster in model.clusters().values()) == [[10], [20], [30]]


def test_a_partition_that_is_behind_holds_the_clock_back(rig):
    model = rig(EXPIRING | {"refine.every": "1ms", "canopy.warmup": 5}, partitions=2)
    leader, slow = model.worker(), model.worker()
    steps([leader, slow], 5)
    at(model, 0, 0, partition=1)
    steps([leader, slow], 8)
    at(model, 0, 15, partition=1)
    at(model, 10, 20, partition=0)
    steps([leader], 20)
    assert places(model).keys() == {0, 10}
    steps([leader, slow], 20)
    assert sorted(model.counts().values()) == [5, 10]


def test_sizes_halve_with_each_half_life_and_counts_do_not(rig):
    model = rig({"input.time": "at", "refine.half_life": "1d"})
    at(model, 0, 0, times=400)
    model.run()
    at(model, 10, 2, times=50)
    model.run()
    assert sorted(cluster["size"] for cluster in model.clusters().values()) == [50, 100]
    at(model, 10, 30, times=50)
    model.run()
    assert [cluster["size"] for cluster in model.clusters().values()] == [50]
    assert sorted(model.counts().values()) == [100, 400]


STREAM = [[0], [0], [10], [20], [10], [30], [0], [40]]


def test_a_full_model_stops_at_the_record_that_does_not_fit_and_loses_nothing(rig):
    model = rig({"canopy.max": 3})
    model.send_vectors(STREAM)
    with pytest.raises(Full, match=r"canopy.max \(3\)"):
        model.run()
    assert len(model.assignments()) == 5 and len(model.clusters()) == 3
    model.run({"canopy.max": 5})
    assert len(model.assignments()) == sum(model.counts().values()) == 8


def test_a_full_model_can_reject_the_founders(rig):
    model = rig({"canopy.max": 3, "canopy.when_full": "reject"})
    model.send_vectors(STREAM)
    model.run()
    assert places(model).keys() == {0, 10, 20} and len(model.assignments()) == 6
    assert [(notes["offset"], "canopy.max" in notes["reason"]) for _, notes in model.rejected()] == [
        *(("5", True), ("7", True))
    ]


def test_a_full_model_can_evict_the_canopy_that_was_joined_longest_ago(rig):
    model = rig({"canopy.max": 3, "canopy.when_full": "evict", "input.time": "at"})
    model.send_vectors(STREAM, times=list(range(START, START + 8)))
    model.run()
    assert places(model).keys() == {30, 0, 40} and len(model.assignments()) == 8


def test_a_full_group_does_not_stop_the_others(rig):
    model = rig({"input.group_by": "team", "canopy.max_per_group": 2})
    model.send({"id": n, "vector": [10 * n], "team": "noisy" if n < 8 else "quiet"} for n in range(10))
    model.run()
    assert model.assignments().keys() == {"0", "1", "8", "9"}
    assert [notes["reason"] for _, notes in model.rejected()] == [
        "its group has canopy.max_per_group (2) canopies"
    ] * 6


def test_the_log_is_trimmed_and_a_worker_that_fell_off_it_loads_the_model_again(rig, monkeypatch):
    monkeypatch.setitem(commit.LIMITS, "log_entries", 4)
    model = rig({"canopy.warmup": 2}, partitions=2)
    busy, asleep = model.worker(), model.worker()
    model.send_vectors([[0], [0]], partition=0)
    steps([busy, asleep], 8)
    for place in range(10, 200, 10):
        model.send_vectors([[place]], partition=0)
        steps([busy], 2)
    assert model.redis.hlen(model.key("log")) == 4
    model.send_vectors([[100]], partition=1)
    steps([asleep], 5)
    assert len(model.counts()) == 20 and model.counts()[places(model)[100]] == 2


def test_a_sample_is_bounded_and_drawn_evenly_from_the_whole_stream(rig):
    model = rig({"canopy.t1": 1e9, "canopy.t2": 1e9, "refine.sample": 200})
    for _ in range(4):  # a restarted worker has forgotten the counts
        model.send_vectors(blobs(1500))
        model.run()
    rows = [int(payload[1 : payload.index(b"\xff")]) for payload in model.redis.hvals(model.key("samples"))]
    assert len(set(rows)) == 200
    assert np.histogram(rows, 4, (0, 6000))[0].min() >= 30
