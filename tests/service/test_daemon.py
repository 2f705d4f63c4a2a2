"""The `run` command as a process, on real Kafka and Redis."""

import signal

import msgpack
import numpy as np
import pytest

from tests.reference import canopy_rule
from tests.servers.process import free_port, wait_until
from tests.service.harness import blobs


@pytest.mark.parametrize("client", ["librdkafka", "kafka-python"])
def test_a_stream_becomes_the_reference_canopies_and_clusters_that_outlast_a_restart(rig, kafka, client):
    model, vectors = rig({"kafka.client": client}, kafka=kafka), blobs(3000)
    model.send_vectors(vectors[:2000])
    model.send([b"\xff\xfe"])
    model.command("run", "--until-idle")
    first_clusters = model.clusters()
    model.send_vectors(vectors[2000:])
    model.command("run", "--until-idle")

    founders, joined, nearest = canopy_rule(vectors, 3, 2)
    assignments = model.assignments()
    ids = [assignments[f"r{row}"]["canopies"][0] for row in founders]
    assert model.centers() == dict(zip(ids, vectors[founders].tolist(), strict=True))
    assert model.counts() == dict(zip(ids, np.bincount([near[0] for near in joined]), strict=True))
    for row, near in enumerate(joined):
        assignment = assignments[f"r{row}"]
        assert assignment["canopies"] == [ids[canopy] for canopy in near]
        assert assignment["spawned"] == (row in founders)
        assert assignment["distance"] == pytest.approx(nearest[row])
    assert assignments["r0"]["cluster"] is None
    assert {assignments[f"r{row}"]["cluster"] for row in range(2000, 3000)} - {None} == first_clusters.keys()

    clusters = model.clusters()
    assert clusters.keys() == first_clusters.keys() and len(clusters) == 3
    assert sum(cluster["size"] for cluster in clusters.values()) == 3000
    assert {event["cluster"]: event for event in model.published("clusters")} == clusters
    assert [value for value, _ in model.rejected()] == [b"\xff\xfe"]
    meta = model.hash("meta")
    assert [meta[key] for key in ("format", "kind", "metric", "t1", "t2", "dimensions", "records")] == [
        *("1", "vector", "euclidean", "3.0", "2.0", "2", "3000")
    ]
    assert kafka.group_offsets(model.name) == {0: 3001}


def test_sigterm_finishes_the_batch_and_exits_0(rig, kafka):
    model = rig({"input.format": "msgpack", "refine.every": "200ms"}, kafka=kafka, partitions=3)
    rows = blobs(30_000).astype("<f4")
    model.send([msgpack.packb({"id": n, "vector": row.tobytes()}) for n, row in enumerate(rows)])
    with model.start("run") as process:
        try:
            wait_until(model.counts, "the first batch", timeout=200)
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert len(model.assignments()) == sum(model.counts().values())
    assert not model.redis.exists(model.key("outboxes"), model.key("workers"))


@pytest.mark.parametrize(
    ("setting", "value", "said"),
    [
        ("redis.url", "redis://:hunter2@127.0.0.1:{port}", "Redis at 127.0.0.1:{port} is unavailable"),
        ("kafka.bootstrap_servers", "127.0.0.1:{port}", "127.0.0.1:{port}"),
        ("kafka.topics.input", "no-such-topic", "no-such-topic"),
        ("canopy.t3", "1", "did you mean canopy.t"),
        ("canopy.t1", "1", "t1 is the loose threshold"),
    ],
)
def test_what_stops_it_from_starting_is_one_clear_line(rig, kafka, setting, value, said):
    port = free_port()
    _, errors = rig(kafka=kafka).command("run", more={setting: value.format(port=port)}, status=1)
    assert said.format(port=port) in errors and errors.count("\n") == 1 and "hunter2" not in errors
