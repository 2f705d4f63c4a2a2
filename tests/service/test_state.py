"""`export`, `import`, `reset` and `rebuild`."""

import gzip
import io
import shutil
import threading
from itertools import combinations

import msgpack
import numpy as np
import pytest
from click.testing import CliRunner

from stream_canopy.cli import main
from stream_canopy.errors import CanopyError
from stream_canopy.store import archive
from stream_canopy.store.connection import Store
from tests.service.harness import Rig, blobs, steps


def call(model, *command, more=None, status=0, typed=None):
    result = CliRunner().invoke(
        main, model.arguments(*command, more=more), input=typed, catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result.output


def contents(model):
    readers = {
        b"hash": model.redis.hgetall,
        b"zset": lambda key: model.redis.zrange(key, 0, -1, withscores=True),
        b"stream": model.redis.xrange,
    }
    keys = set(model.redis.keys(model.key("*"))) - {model.key(key).encode() for key in ("head", "log")}
    return {key.partition(b"}")[2]: readers[model.redis.type(key)](key) for key in keys}


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_an_export_comes_back_whole_under_another_name_and_a_worker_goes_on(rig, tmp_path, mode):
    model = rig({"input.mode": mode})
    model.send_vectors(blobs(500))
    model.send([b"bad"])
    model.run()
    call(model, "export", tmp_path / "model")
    copy = Rig(model.given["redis.url"], f"{model.name}-copy", model.given | {"name": f"{model.name}-copy"})
    call(copy, "import", tmp_path / "model")
    assert contents(copy) == contents(model) and len(contents(model)) >= 9
    copy.kafka = model.kafka
    model.send_vectors(blobs(100, seed=1))
    copy.run()
    assert sum(copy.counts().values()) == 600 and copy.clusters().keys() == model.clusters().keys()


def test_an_export_is_of_one_moment_although_a_worker_runs(rig):
    model = rig({"canopy.t1": 0.2, "canopy.t2": 0.2, "canopy.warmup": 10})
    worker, file = model.worker(), io.BytesIO()
    model.send_vectors(blobs(100))
    steps([worker], 5)
    running = threading.Thread(target=steps, args=([worker], 3))

    def meanwhile(done):
        if done == 0:
            model.send_vectors(blobs(100, seed=1))
            running.start()
            running.join(0.5)

    with archive.compress(file) as packed:
        archive.dump(Store(model.settings()), packed, meanwhile)
    running.join()
    assert sum(model.counts().values()) == 200
    archive.load(Store(model.settings()), io.BytesIO(file.getvalue()), replace=True)
    assert sum(model.counts().values()) == int(model.hash("meta")["records"]) == 100
    model.clock.sleep(2)
    steps([worker], 5)
    assert sum(model.counts().values()) == 200 and model.counts().keys() == model.centers().keys()


def test_an_outbox_in_an_export_goes_to_the_copys_own_topics(rig, tmp_path):
    model = rig({"canopy.warmup": 5})
    worker = model.worker()
    steps([worker], 5)
    model.send_vectors(blobs(10))
    while not model.counts():
        steps([worker], 1)
    call(model, "export", tmp_path / "model")
    copy = Rig(model.given["redis.url"], f"{model.name}-copy", model.given | {"name": f"{model.name}-copy"})
    copy.kafka = model.kafka
    call(copy, "import", tmp_path / "model")
    copy.run()
    assert len(copy.assignments()) == 10


def test_an_interrupted_export_leaves_the_earlier_one(rig, tmp_path, monkeypatch):
    model, file = rig(), tmp_path / "model"
    model.send_vectors(blobs(10))
    model.run()
    file.write_bytes(b"earlier")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "copyfileobj", interrupt)
    call(model, "export", file, status=1)
    assert [found.read_bytes() for found in tmp_path.iterdir()] == [b"earlier"]


def test_a_damaged_or_newer_file_changes_nothing(rig, tmp_path):
    model, file = rig(), tmp_path / "model"
    model.send_vectors(blobs(200))
    model.run()
    call(model, "export", file)
    whole, before = file.read_bytes(), contents(model)
    assert "--replace" in call(model, "import", file, status=1)
    newer = gzip.compress(msgpack.packb({"is": "stream-canopy export", "format": 2}))
    for damaged, said in (
        (whole[:-9], "not a whole"),
        (gzip.compress(gzip.decompress(whole)[:-500]), "ends too soon"),
        (b"", "not a whole"),
        (b"a,b", "not a whole"),
        (newer, "Upgrade"),
    ):
        file.write_bytes(damaged)
        assert said in call(model, "import", file, "--replace", status=1)
        assert contents(model) == before


def test_a_newer_format_in_redis_is_refused(rig):
    model = rig()
    model.redis.hset(model.key("meta"), "format", 2)
    with pytest.raises(CanopyError, match="format 2"):
        model.run()


def test_reset_asks_first_and_touches_only_that_model(rig):
    model = rig()
    model.send_vectors(blobs(50))
    model.run()
    others = [f"{{{model.name}2}}:meta", model.key("mine"), model.name]
    for key in others:
        model.redis.set(key, 1)
    call(model, "reset", typed="n\n", status=1)
    assert model.counts()
    call(model, "reset", typed="y\n")
    assert sorted(model.redis.keys(f"*{model.name}*")) == sorted(key.encode() for key in others)


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_rebuild_changes_the_thresholds_and_keeps_counts_and_cluster_ids(rig, mode):
    model = rig({"input.mode": mode})
    model.send_vectors(blobs(2000))
    model.run()
    clusters, canopies = model.clusters(), model.centers()
    for t2 in (4, 1):
        tighter = {"canopy.t1": 1.5 * t2, "canopy.t2": t2}
        call(model, "rebuild", more=tighter)
    centers = model.centers()
    assert model.hash("meta")["t2"] == "1.0" and not centers.keys() & canopies.keys()
    assert min(np.hypot(*np.subtract(a, b)) for a, b in combinations(centers.values(), 2)) >= 1
    assert len(centers) > len(canopies) and sum(model.counts().values()) == 2000
    with pytest.raises(CanopyError, match=r"canopy\.t1 is 3"):
        model.run()
    model.send_vectors(blobs(100, seed=1))
    model.run(tighter)
    assert model.clusters().keys() == clusters.keys() and sum(model.counts().values()) == 2100
    assert {event["cluster"]: event for event in model.published("clusters")} == model.clusters()
    assert all(set(cluster["canopies"]) <= model.centers().keys() for cluster in model.clusters().values())
    assert not model.redis.keys(model.key("draft:*"))
