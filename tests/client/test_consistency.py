"""Readers see one refinement or the next, while the worker is held between the pages of one."""

import pytest

from stream_canopy.client import NotFound
from stream_canopy.client import clusters as cluster_reads
from tests.client.models import client_of
from tests.service.harness import steps

PAIRS = 1100
PROBED = range(0, PAIRS, 97)
LINKING = {
    "canopy.t1": 2.5,
    "canopy.t2": 1,
    "refine.method": "agglomerative",
    "refine.linkage": "single",
    "refine.threshold": 2,
}


def waiting(model):
    return model.redis.llen(model.key("queue"))


def step_until(worker, condition):
    for _ in range(2000):
        if condition():
            return
        steps([worker], 1)
    raise AssertionError("the worker did not get there")


def apart(rig, mode, pairs=PAIRS):
    """Pairs of records, each one a cluster."""
    model = rig(LINKING | {"input.mode": mode})
    model.send_vectors([[100 * pair + side] for pair in range(pairs) for side in (0, 3)])
    model.run()
    return model


def bridge(model, pairs=PAIRS):
    """Gives a worker that has sealed, and not begun to commit, a refinement that merges every pair."""
    model.send_vectors([[100 * pair + 1.5] for pair in range(pairs)] + [[-500]])
    worker = model.worker()
    step_until(worker, lambda: client_of(model).status()["records"] == 3 * pairs + 1)
    model.clock.sleep(60)
    step_until(worker, lambda: waiting(model))
    return worker


def everything(client, old_ids, mode):
    matches = client.match_many([[-500], *([100 * pair + side] for pair in PROBED for side in (0, 1.5, 3))])
    records = [f"r{number}" for pair in PROBED for number in (2 * pair, 2 * pair + 1)]
    return {
        "clusters": client.clusters(),
        "count": client.status()["clusters"],
        "resolved": [client.cluster(cluster) for cluster in old_ids],
        "matches": matches,
        "members": [client.members(cluster) for cluster in old_ids],
        "records": [client.cluster_of(record) for record in records if mode == "upsert"],
    }


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_every_answer_is_final_once_a_refinement_is_sealed(rig, mode):
    model = apart(rig, mode)
    veteran, old_ids = client_of(model), sorted(model.clusters())[::90]
    assert everything(veteran, old_ids, mode)["count"] == 2 * PAIRS

    worker, views, stored = bridge(model), [], []
    assert waiting(model) >= 3
    while left := waiting(model):
        views += everything(veteran, old_ids, mode), everything(client_of(model), old_ids, mode)
        stored.append(model.clusters())
        step_until(worker, lambda: waiting(model) < left)

    final = everything(client_of(model), old_ids, mode)
    assert {event["cluster"]: event for event in final["clusters"]} == model.clusters()
    assert model.clusters() not in stored[:2]
    assert final["count"] == PAIRS + 1
    assert all(answer["cluster"] for answer in final["matches"])
    assert [event["size"] for event in final["resolved"]] == [3] * len(old_ids)
    assert [event["cluster"] for event in final["resolved"]] != old_ids
    for view in [*views, everything(veteran, old_ids, mode)]:
        for part, answer in final.items():
            assert view[part] == answer, part


def test_records_that_change_while_pages_wait(rig):
    model = apart(rig, "upsert")
    client, worker, last = client_of(model), bridge(model), PAIRS - 1
    client.match([0])
    replaced, deleted = f"r{2 * last + 1}", f"r{2 * last}"
    late = [{"id": f"late{side}", "vector": [100 * (last - 1) + side]} for side in (0.1, 2.9)]
    model.send([*late, {"id": replaced, "vector": [100 * last + 3.1]}])
    model.send([None], keys=[deleted.encode()])
    step_until(worker, lambda: model.redis.hexists(model.key("kept"), "late0.1"))
    assert waiting(model)

    def view():
        with pytest.raises(NotFound):
            client.cluster_of(deleted)
        clusters = [client.cluster_of(record) for record in (replaced, "late0.1", "late2.9")]
        return clusters, [client.members(own) for own in clusters if own], client.clusters()

    early = view()
    step_until(worker, lambda: not waiting(model))
    assert early == view()
    assert early[0][0] == model.hash("records")[replaced]


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_refinement_that_redis_loses_is_forgotten(rig, mode):
    model = apart(rig, mode, pairs=1)
    client, sealed = client_of(model), model.redis.hget(model.key("head"), "sealed")

    def view():
        return client.clusters(), [answer["cluster"] for answer in client.match_many([[0], [3]])]

    before = view()
    bridge(model, pairs=1)
    assert len(set(view()[1])) == 1
    model.redis.delete(model.key("queue"))
    model.redis.hset(model.key("head"), "sealed", sealed)
    assert view() == before


def test_a_listing_that_every_refinement_overtakes_still_ends(rig, monkeypatch):
    model, read_all = apart(rig, "append", pairs=2), cluster_reads.get_all

    def overtaken(store, key):
        stale = read_all(store, key)
        model.send_vectors([[0]])
        model.run()
        return stale

    monkeypatch.setattr(cluster_reads, "get_all", overtaken)
    listed = client_of(model).clusters()
    assert {event["cluster"]: event for event in listed} == model.clusters()
    assert listed[0]["size"] > 1
