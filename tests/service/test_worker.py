"""The real worker and the real scripts, with Kafka in memory."""

import numpy as np
import pytest

from stream_canopy.errors import RecordsGone, SettingsError
from stream_canopy.service.worker import Worker
from stream_canopy.store import commit, plans, workers
from stream_canopy.store.connection import Store
from tests.servers.memory_client import FAIL, LOSE_REPLY
from tests.service.harness import blobs, steps

AUTO = {"canopy.t1": "auto", "canopy.t2": "auto"}


def heartbeat(model):
    (only,) = workers.alive(Store(model.settings()))
    return only


def test_bad_messages_are_rejected_with_their_bytes_and_the_stream_goes_on(rig):
    model, bad = rig(), [b"\xff\xfe", b'{"vector": "x"}', b"", b"[" * 100_000 + b"]" * 100_000]
    model.send([{"id": "a", "vector": [0, 0]}, *bad, None, {"id": "b", "vector": [9, 9]}])
    model.run()
    assert model.assignments().keys() == {"a", "b"}
    assert [(value, notes["offset"]) for value, notes in model.rejected()] == list(
        zip(bad, "1234", strict=True)
    )
    assert all(notes["reason"] and notes["topic"] == model.topic for _, notes in model.rejected())
    assert model.kafka.group_offsets(model.name) == {0: 7}
    assert [model.hash("meta")[key] for key in ("records", "rejected", "skipped")] == ["2", "4", "1"]
    assert sum(model.hash("reasons", int).values()) == 4


def test_the_odd_first_record_is_rejected_and_not_the_thousand(rig):
    model = rig()
    worker = model.worker()
    model.send_vectors([[1, 2, 3, 4]])
    steps([worker], 1000)
    assert heartbeat(model).state == "warming up"
    model.send_vectors(np.zeros((1000, 3)))
    steps([worker], 10)
    assert len(model.assignments()) == 1000 and len(model.rejected()) == 1


@pytest.mark.parametrize("bad", [b"not json", {"id": 1, "vector": "x"}])
def test_bad_messages_do_not_hold_up_a_model_that_has_nothing_else(rig, bad):
    model = rig(AUTO | {"canopy.warmup": 300})
    model.send([bad] * 1000)
    model.run()
    assert len(model.rejected()) == 1000 and "t1" not in model.hash("meta")
    model.send([bad] * 450)
    model.send_vectors(blobs(400))
    model.run()
    assert (len(model.rejected()), len(model.assignments())) == (1450, 400)


def test_a_slow_stream_settles_sooner_but_not_on_too_few(rig):
    model = rig(AUTO)
    worker = model.worker()
    model.send_vectors(blobs(50))
    steps([worker], 5)
    model.clock.sleep(60)
    steps([worker], 5)
    assert heartbeat(model).state == "warming up" and "set canopy.t1" in heartbeat(model).detail
    assert not model.published("assignments")
    model.send_vectors(blobs(200, seed=1))
    steps([worker], 5)
    model.clock.sleep(2)
    steps([worker], 5)
    assert len(model.assignments()) == 250 and heartbeat(model).state == "running"


def test_workers_pool_their_warm_up_and_share_one_shape(rig):
    model = rig(AUTO, partitions=2)
    both = [model.worker(), model.worker()]
    steps(both, 5)
    model.send_vectors(blobs(300))
    for _ in range(4):
        model.clock.sleep(2)
        steps(both, 3)
    assert len(model.assignments()) == sum(model.counts().values()) == 300


def test_a_worker_with_few_records_leaves_settling_to_the_one_with_many(rig):
    model = rig(AUTO, partitions=2)
    few, many = model.worker(), model.worker()
    few._until_idle = many._until_idle = True
    model.send_vectors(blobs(2), partition=0)
    model.send_vectors(blobs(500), partition=1)
    model.kafka.groups[model.name].members.append(model.kafka.client_of(few.broker).last_consumer)
    model.kafka.groups[model.name].members.append(model.kafka.client_of(many.broker).last_consumer)
    steps([few, many], 1)
    steps([few], 20)
    assert few.vitals.heartbeat.partitions == [0] and "t2" not in model.hash("meta")
    steps([many, few], 20)
    assert sum(model.counts().values()) == 502


def test_the_same_records_after_a_restart_found_nothing(rig):
    model, vectors = rig(), blobs(100)
    model.send_vectors(vectors)
    model.run()
    centers = model.centers()
    model.send_vectors(vectors)
    model.run()
    assert model.centers() == centers and sum(model.counts().values()) == 200


def test_one_new_vector_on_8_partitions_and_4_workers_founds_one_canopy(rig):
    model = rig({"input.dimensions": 2, "canopy.warmup": 1}, partitions=8)
    crew = [model.worker() for _ in range(4)]
    steps(crew, 8)
    model.send_vectors([[5, 5]] * 8)
    steps(crew, 8)
    assert list(model.counts().values()) == [8]
    assert sum(assignment["spawned"] for assignment in model.assignments().values()) == 1


@pytest.mark.parametrize(
    "setting",
    [{"canopy.metric": "cosine"}, {"canopy.t2": 1}, {"input.dimensions": 3}, {"input.version": "2"}],
)
def test_a_worker_that_disagrees_with_the_model_refuses_to_start(rig, setting):
    model = rig()
    model.send_vectors(blobs(10))
    model.run()
    with pytest.raises(SettingsError, match=rf"^{next(iter(setting))} is .* another `name`"):
        model.run(setting)
    model.run(AUTO | {"input.dimensions": 2, "refine.method": "em"})


def test_deleted_offsets_change_nothing(rig):
    model = rig()
    model.send_vectors(blobs(100))
    model.run()
    counts = model.counts()
    model.kafka.delete_group(model.name)
    model.run()
    assert model.counts() == counts and len(model.assignments()) == 100
    assert model.kafka.group_offsets(model.name) == {0: 100}


def test_an_emptied_redis_is_rebuilt_from_the_topic_or_refused_with_what_is_gone(rig):
    model = rig()
    model.send_vectors(blobs(100))
    model.run()
    model.redis.delete(*model.redis.keys(model.key("*")))
    model.run()
    assert sum(model.counts().values()) == 100
    model.redis.delete(*model.redis.keys(model.key("*")))
    model.kafka.delete_records(model.topic, 0, 30)
    with pytest.raises(RecordsGone, match=r"Redis holds no model .* offsets 0 to 29 of"):
        model.run()
    model.run({"kafka.on_gap": "continue"})
    assert sum(model.counts().values()) == 70


def test_retention_that_passes_the_cursor_stops_the_worker(rig):
    model = rig()
    model.send_vectors(blobs(10))
    model.run()
    model.send_vectors(blobs(10))
    model.kafka.delete_records(model.topic, 0, 15)
    with pytest.raises(RecordsGone, match=f"offsets 10 to 14 of {model.topic} partition 0"):
        model.run()
    assert sum(model.counts().values()) == 10


def test_a_topic_that_was_made_again_is_read_from_its_start(rig):
    model = rig()
    model.send_vectors(blobs(5))
    model.run()
    model.kafka.delete_topic(model.topic)
    model.kafka.create_topic(model.topic)
    model.send_vectors(blobs(10))
    model.run()
    assert len(model.assignments()) == sum(model.counts().values()) == 15


def test_start_latest_applies_to_a_new_model_and_not_to_later_partitions(rig):
    model = rig({"kafka.start": "latest"})
    model.send_vectors(blobs(5))
    model.run()
    model.kafka.add_partitions(model.topic, 2)
    model.send_vectors(blobs(10))
    model.run()
    assert model.assignments().keys() == {f"r{n}" for n in range(5, 15)}


def test_with_the_outputs_off_the_model_is_still_built(rig):
    model = rig({f"kafka.topics.{topic}": None for topic in ("assignments", "clusters", "rejected")})
    model.send_vectors(blobs(300))
    model.send([b"bad"])
    model.run()
    assert len(model.clusters()) == 3 and list(model.kafka.topics()) == [model.topic]


def test_groups_have_their_own_canopies_and_filtered_records_are_counted(rig):
    model = rig({"input.group_by": "team", "input.where": {"live": True}})
    model.send({"id": n, "vector": [1, 1], "team": "ab"[n % 2], "live": n < 6} for n in range(10))
    model.run()
    assert sorted(model.counts().values()) == [3, 3] and not model.rejected()
    assert sorted((c["group"], c["size"]) for c in model.clusters().values()) == [("a", 3), ("b", 3)]
    assert model.assignments()["3"]["group"] == "b" and model.hash("meta")["filtered"] == "4"


def test_a_refinement_of_many_pages_reaches_redis_and_the_topic_whole(rig, monkeypatch):
    monkeypatch.setattr(plans, "_PAGE_ITEMS", 7)
    monkeypatch.setattr(plans, "_PIECE_BYTES", 20)
    monkeypatch.setitem(commit.LIMITS, "freed_bytes", 20)
    model = rig({"refine.clusters": "canopies"})
    for _ in range(2):
        model.send_vectors(10.0 * np.arange(50)[:, None])
        model.run()
    clusters = model.clusters()
    assert (
        len(clusters) == 50 and {event["cluster"]: event for event in model.published("clusters")} == clusters
    )
    assert {model.assignments()[f"r{n}"]["cluster"] for n in range(50, 100)} == clusters.keys()
    assert set(model.redis.hkeys(model.key("pieces"))) == set(
        model.redis.hget(model.key("labellers"), "").split()
    )


def test_a_merged_id_resolves_in_one_step_however_often_its_heir_merges(rig):
    model = rig(
        {"canopy.t1": 100, "canopy.t2": 0.5, "refine.method": "agglomerative", "refine.linkage": "single"}
    )
    model.send_vectors([[0]] + [[2]] * 2 + [[6]] * 9)
    sizes = []
    for threshold in (1, 3, 5):
        model.run({"refine.threshold": threshold})
        sizes.append({cluster["size"]: name for name, cluster in model.clusters().items()})
    assert [sorted(found) for found in sizes] == [[1, 2, 9], [3, 9], [12]]
    assert model.hash("aliases") == {sizes[0][1]: sizes[0][9], sizes[0][2]: sizes[0][9]}


@pytest.mark.parametrize(
    ("t2", "said"), [(2.1, "one canopy holds everything"), (0.001, "almost every record")]
)
def test_thresholds_that_do_not_fit_are_reported_with_better_ones(rig, caplog, t2, said):
    vectors = np.random.default_rng(0).normal(size=(600, 384))
    model = rig({"canopy.t1": t2, "canopy.t2": t2})
    model.send_vectors(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    model.run()
    assert said in caplog.text and "canopy.t2=" in caplog.text
    assert said.encode() in model.redis.hget(model.key("head"), "misfit")


@pytest.mark.parametrize("count", [1, 4])
def test_ten_topics_over_shared_filler_words_with_any_number_of_workers(rig, count):
    random, filler = np.random.default_rng(0), [f"filler{n}" for n in range(20)]
    model = rig(AUTO | {"input.kind": "text", "refine.every": "1h"}, partitions=4)
    crew = [model.worker() for _ in range(count)]
    steps(crew, 6)
    for topic in random.permutation(2000) % 10:
        words = [*(f"topic{topic}word{n}" for n in random.choice(12, 4, False)), *random.choice(filler, 4)]
        model.send([{"text": " ".join(words)}])
    for seconds in (2, 2, 2, 2, 3600):
        model.clock.sleep(seconds)
        steps(crew, 6)
    sizes = [cluster["size"] for cluster in model.clusters().values()]
    assert sum(sizes) == 2000 and 10 <= len(sizes) <= 12 and max(sizes) < 220


@pytest.mark.parametrize("fault", [None, FAIL, LOSE_REPLY, "rebalance"])
def test_a_backlog_is_read_ahead_while_redis_works_and_counted_once(rig, monkeypatch, fault):
    model, ahead, read_ahead = rig({"canopy.warmup": 1}, partitions=3), [], Worker._read_ahead
    monkeypatch.setattr("stream_canopy.service.intake._LARGEST", 1024)
    model.send_vectors(blobs(10_000))
    group = [model.worker()]

    def disturbed(worker):
        ahead.append(worker)
        if fault == "rebalance" and len(ahead) == 1:
            group.append(model.worker())
            steps(group[1:], 1)
        elif len(ahead) == 1:
            model.kafka.faults = lambda client, operation: fault
        read_ahead(worker)
        model.kafka.faults = lambda client, operation: None

    monkeypatch.setattr(Worker, "_read_ahead", disturbed)
    for _ in range(40):
        steps(list(group), 1)
    assert ahead and sum(model.counts().values()) == len(model.assignments()) == 10_000
