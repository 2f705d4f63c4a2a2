import gc
import threading
import time
from itertools import islice

import numpy as np
import pytest

from stream_canopy import Client
from stream_canopy.client import NotFound
from stream_canopy.errors import InputError, Unavailable
from stream_canopy.store import activity
from stream_canopy.store.connection import Store
from tests.client.models import THRESHOLDS, client_of
from tests.reference import canopy_rule
from tests.servers.redis import RedisCluster, RedisServer, redis_or_valkey
from tests.service.harness import Rig, blobs, steps

START = 1_600_000_000


@pytest.mark.parametrize("collecting", [False, True])
def test_a_listing_leaves_the_cycle_collector_as_it_was(blobs_rig, collecting):
    (gc.enable if collecting else gc.disable)()
    with pytest.raises(InputError):
        client_of(blobs_rig).clusters(offset=-1)
    left = gc.isenabled()
    gc.enable()
    assert left == collecting


def test_canopies_are_those_of_the_rule(blobs_rig):
    vectors = blobs(150)
    founders, joined, _ = canopy_rule(vectors, 3, 2, "euclidean")
    expected = []
    for number, founder in enumerate(founders):
        rows = [row for row, canopies in enumerate(joined) if number in canopies]
        expected.append(
            {
                "center": vectors[founder].tolist(),
                "count": sum(canopies[0] == number for canopies in joined),
                "members": len(rows),
                "first_seen": START + rows[0],
                "last_seen": START + rows[-1],
            }
        )
    listed = client_of(blobs_rig).canopies(order="oldest")
    assert {row.pop("canopy") for row in listed} == blobs_rig.centers().keys()
    assert listed == expected


@pytest.mark.parametrize("order", ["largest", "newest", "oldest"])
@pytest.mark.parametrize("things", ["canopies", "clusters"])
def test_pages_make_up_the_whole_list(blobs_rig, things, order):
    read = getattr(client_of(blobs_rig), things)
    whole = read(order=order)
    pages = [read(order=order, limit=2, offset=offset) for offset in range(0, len(whole) + 2, 2)]
    assert [row for page in pages for row in page] == whole
    assert read(order=order, limit=0) == []


def test_orders(rig):
    model = rig({"input.time": "at", "refine.clusters": "canopies"})
    model.send_vectors([[0]] * 2 + [[100]] * 3 + [[200]], times=range(START, START + 6))
    model.run()
    for read in (client_of(model).canopies, client_of(model).clusters):
        places = {
            order: [row["center"][0] for row in read(order=order)]
            for order in ("largest", "newest", "oldest")
        }
        assert places == {"largest": [100, 0, 200], "newest": [200, 100, 0], "oldest": [0, 100, 200]}
        for bad in ({"order": "best"}, {"limit": -1}, {"offset": -1}):
            with pytest.raises(InputError, match=next(iter(bad))):
                read(**bad)


def test_clusters_are_as_on_the_topic_and_callers_cannot_alter_them(blobs_rig):
    client, published = client_of(blobs_rig), {e["cluster"]: e for e in blobs_rig.published("clusters")}
    client.clusters()[0]["canopies"].clear()
    assert {event["cluster"]: event for event in client.clusters()} == published
    assert {cluster: client.cluster(cluster) for cluster in published} == published
    assert client.cluster("unknown") is client.resolve("unknown") is client.canopy("\udcff") is None


def test_groups(rig):
    model = rig({"input.group_by": "shop", "refine.clusters": "canopies"})
    model.send([{"shop": shop, "vector": [x]} for shop, x in [(7, 0), (7, 50), (7, 50), ("b", 0)]])
    model.run()
    client = client_of(model)
    assert client.groups() == [
        {"group": "7", "records": 3, "canopies": 2},
        {"group": "b", "records": 1, "canopies": 1},
    ]
    for read in (client.canopies, client.clusters):
        assert [(row["group"], row["center"]) for row in read(group=7)] == [("7", [50]), ("7", [0])]
        assert [row["group"] for row in read(group="b", order="newest")] == ["b"]
        assert len(read()) == 3
        assert read(group="c") == []


def test_members_in_append_mode_are_the_sample(blobs_rig):
    client, vectors = client_of(blobs_rig), blobs(150)
    seen = []
    for event in client.clusters():
        members = client.members(event["cluster"])
        assert len(members) == event["size"]  # no canopy has outgrown its sample
        assert client.members(event["cluster"], limit=3, offset=2) == members[2:5]
        for member in members:
            assert member["value"] == vectors[int(member["id"][1:])].tolist()
            assert np.linalg.norm(np.subtract(member["value"], event["center"])) < 5
        seen += (member["id"] for member in members)
    assert len(set(seen)) == 150
    with pytest.raises(NotFound, match="append mode"):
        client.cluster_of("r0")
    with pytest.raises(NotFound, match="no live cluster"):
        client.members("unknown")


def test_a_sampled_record_is_a_member_of_the_later_canopy_that_it_lies_nearer(rig):
    model = rig({"refine.clusters": "canopies"})
    model.send_vectors([[0]] * 9 + [[1.9]] + [[2.1]] * 9)
    model.run()
    client = client_of(model)
    assert "r9" in [member["id"] for member in client.members(client.match([2.1])["cluster"])]


def test_upsert_mode_has_every_record_until_it_is_deleted(rig):
    model = rig({"input.mode": "upsert", "refine.clusters": "canopies"})
    model.send([{"id": number, "vector": [number / 1000]} for number in range(200)])
    model.run()
    client = client_of(model)
    cluster = client.cluster_of(7)
    assert client.members(cluster) == [{"id": str(n), "value": [n / 1000]} for n in range(200)]
    model.send([None], keys=[b"7"])
    model.run()
    assert len(client.members(cluster)) == 199
    with pytest.raises(NotFound, match="no record 7"):
        client.cluster_of(7)


def test_status_of_a_model_from_missing_to_stopped(rig):
    model = rig({"canopy.t1": "auto", "canopy.t2": "auto", "input.where": {"keep": True}})
    client = client_of(model)
    assert (client.status()["state"], client.canopies(), client.clusters()) == ("missing", [], [])
    assert "no such model" in client.status()["detail"]

    model.send([{"vector": vector, "keep": True} for vector in blobs(3).tolist()])
    steps([worker := model.worker()], 600)
    status = client.status()
    assert (status["state"], status["t1"], len(status["workers"])) == ("warming up", None, 1)
    assert "has 3 records" in status["detail"]
    assert "set canopy.t1 and canopy.t2" in status["detail"]

    model.send([{"vector": vector, "keep": True} for vector in blobs(500).tolist()])
    model.send([{"vector": [1, 1], "keep": False}, None, None, b"", b"", b""])
    worker.run(until_idle=True)
    status = client.status()
    expected = {
        "state": "stopped",
        "kind": "vector",
        "dimensions": 2,
        "fields": ["vector"],
        "records": 503,
        "canopies": len(model.centers()),
        "clusters": len(model.clusters()),
        "filtered": 1,
        "skipped": 2,
        "rejected": 3,
        "reasons": {"the message is empty": 3},
        "workers": [],
        "lag": None,
    }
    assert {key: status[key] for key in expected} == expected
    assert status["t1"] >= status["t2"] > 0
    assert status["refinement"]["distances"] > 0


def test_status_of_a_full_model(rig):
    model = rig({"canopy.max": 2})
    model.send_vectors([[0], [10], [20], [30]])
    steps([model.worker()], 700)
    status = client_of(model).status()
    assert (status["state"], status["lag"]) == ("full", 2)
    assert "canopy.max" in status["detail"]


def test_events_can_be_read_on_from_any_of_them(rig):
    model = rig({"refine.clusters": "canopies"})
    model.send_vectors([[10 * number] for number in range(600)])
    model.run()
    client = client_of(model)
    events = list(client.events())
    assert [event["event"] for event in events] == ["founded"] * 600 + ["created"] * 600
    assert list(client.events(events[100]["id"])) == events[101:]
    assert list(client.events("now")) == []
    assert client.history(events[-1]["cluster"]) == [events[-1]]
    assert (events[-1]["size"], events[-1]["version"]) == (1, 1)
    assert events[-1]["at"] == pytest.approx(time.time(), abs=120)
    with pytest.raises(InputError, match="event's id"):
        client.events("yesterday")


def test_following_events_outlasts_a_restart_of_redis():
    with RedisServer("appendonly yes", "appendfsync always", binary=redis_or_valkey()) as server:
        model = Rig(server.url, "model", THRESHOLDS)
        model.send_vectors([[0], [0]])
        model.run()
        client, followed = client_of(model), []
        events = client.events("now", follow=True)
        server.kill()
        with pytest.raises(Unavailable, match=server.address):
            client.status()
        follower = threading.Thread(target=lambda: followed.extend(islice(events, 1)), daemon=True)
        follower.start()
        server.start()
        model.send_vectors([[50]])
        model.run()
        follower.join(30)
        assert client.canopy(followed[0]["canopy"])["center"] == [50]


def test_fastest_growing_goes_by_recent_arrivals(rig):
    model = rig({"refine.clusters": "canopies"})
    model.send_vectors([[0]] * 3 + [[50]] * 2 + [[100]])
    model.run()
    client = client_of(model)
    old, steady, quick = (event["cluster"] for event in client.clusters())
    rows = np.zeros(3, activity.ACTIVITY)
    rows["width"], rows["bucket"] = 3600, time.time() // 3600
    rows["counts"][0, :50], rows["counts"][1], rows["counts"][2, -2] = 100, 1, 40
    activity.write(Store(model.settings()), [old, steady, quick], rows)
    assert [own["cluster"] for own in client.fastest_growing()] == [quick, steady]
    assert (client.arrivals(quick)["recent"], client.arrivals("unknown")) == (40, None)


def test_any_node_of_a_redis_cluster_leads_to_the_model():
    with RedisCluster() as cluster:
        for name in "abc":  # their slots are on three different nodes
            model = Rig(cluster.url, name, THRESHOLDS)
            model.send_vectors([[0], [0]])
            model.run()
            client = client_of(model)
            assert client.cluster(client.match([1])["cluster"])["size"] == client.status()["records"] == 2


def test_a_read_only_account_can_ask_everything():
    reader = "user reader on >secret %R~{model}:* +@read +@connection"
    with RedisServer(reader, binary=redis_or_valkey()) as server:
        model = Rig(server.url, "model", THRESHOLDS | {"input.mode": "upsert"})
        model.send_vectors(blobs(60))
        model.run()
        login = {
            "redis.url": server.url,
            "name": "model",
            "redis.username": "reader",
            "redis.password": "secret",
        }

        def answers(client):
            cluster = client.cluster_of("r0")
            return [
                *(client.status(), client.groups(), client.canopies(), client.canopies(order="newest")),
                *(client.clusters(order="newest"), client.cluster(cluster), client.members(cluster)),
                *(client.match([0, 0]), client.history(cluster), client.fastest_growing()),
                next(client.events(follow=True)),
            ]

        with Client.from_settings(login) as client:
            assert answers(client) == answers(client_of(model))
            assert "reader" in {connection["user"] for connection in server.client.client_list()}
