"""Upserts through the worker, on a real Redis."""

from collections import Counter
from itertools import pairwise

import pytest

from benchmarks.people import people
from tests.faults.simulation import roll_back, snapshot
from tests.service.harness import Rig

READERS = {
    b"hash": lambda client, key: client.hgetall(key),
    b"zset": lambda client, key: client.zrange(key, 0, -1),
    b"set": lambda client, key: client.smembers(key),
    b"list": lambda client, key: client.lrange(key, 0, -1),
    b"stream": lambda client, key: client.xrange(key),
    b"string": lambda client, key: client.get(key),
}


def keys_holding(rig, text):
    keys = rig.redis.scan_iter(rig.key("*"))
    return [key for key in keys if text in repr(READERS[rig.redis.type(key)](rig.redis, key)).lower()]


@pytest.mark.parametrize("method", ["agglomerative", "kmeans"])
def test_changes_reach_the_records_key_and_a_deletion_leaves_no_content(redis_server, name, method):
    rig = Rig(redis_server.url, name, {"input.kind": "record", "canopy.warmup": 300, "refine.method": method})
    rows = people(300)[0]
    victim = rows[0] | {"id": "victim", "street": f"{rows[0]['street']} quixotry"}
    rig.send([victim, *rows])
    rig.run()
    records = rig.hash("records")
    assert records["victim"] == records[str(rows[0]["id"])]
    assert keys_holding(rig, "quixotry")

    rig.send([None], keys=[b"victim"])
    rig.send([rows[2] | {"id": rows[1]["id"]}])
    rig.run()
    records = rig.hash("records")
    assert keys_holding(rig, "quixotry") == []
    assert records.keys() == {str(row["id"]) for row in rows}
    assert records[str(rows[1]["id"])] == records[str(rows[2]["id"])]
    assert {cluster: event["size"] for cluster, event in rig.clusters().items()} == Counter(records.values())
    assert sum(rig.counts().values()) == 300
    latest = {message["id"]: message["cluster"] for message in rig.published("assignments")}
    assert latest == records | {"victim": None}


def test_versions_keep_rising_after_redis_loses_writes(redis_server, name):
    rig = Rig(redis_server.url, name, {"input.mode": "upsert", "canopy.t1": 3, "canopy.t2": 2})
    rig.send([{"id": "a", "vector": [0]}])
    rig.run()
    before = snapshot(rig)
    rig.send([{"id": "b", "vector": [9]}])
    rig.run()
    roll_back(rig, before)
    rig.send([None], keys=[b"b"])
    rig.run()
    told = [message for message in rig.published("assignments") if message["id"] == "b"]
    assert [message["event"] for message in told] == ["assigned", "reassigned", "assigned", "deleted"]
    assert all(one["version"] < later["version"] < 2**53 for one, later in pairwise(told))
