"""Random settings and awkward records, from the topic to the queries.

For more seeds: python -m tests.service.test_any_settings FIRST END
"""

import io
import json
import random
import sys
from collections import Counter

import pytest

from stream_canopy import Client
from stream_canopy.service.rebuild import rebuild
from stream_canopy.store import archive
from stream_canopy.store.connection import Store
from tests.servers.redis import RedisServer, redis_or_valkey
from tests.service.harness import Rig

WORDS = "disk full user login failed rain coast bank rates Ann Lee Main Street café 北京 天气 🙂 0x1f 42"
ODD_TEXTS = [
    "",
    " ",
    "\0",
    "\n\n",
    "...",
    "a" * 5000,
    "<*>",
    "N/A",
    "\u202e",
    "ß",
    "1e999",
    "\\",
    "a b " * 400,
]
ODD_NUMBERS = [0, -0.0, 1e308, -1e308, 1e150, 1e39, 1e-320, 1e-170, 2**63, 10**30, float("nan"), float("inf")]
ODD_VALUES = [None, True, [], {}, [[1]], {"a": {"b": 1}}, [None], *ODD_TEXTS, *ODD_NUMBERS]
ODD_NAMES = ["{x}", "a b", "a:1", "*", "\0", "é", "\n", 0, -1, 1.5, "0"]
METRICS = {"vector": ["euclidean", "cosine", "manhattan", "haversine"]}


def draw_settings(luck):
    kind, mode = luck.choice(["vector", "vector", "text", "log", "record"]), luck.choice(["append", "upsert"])
    metric = luck.choice(METRICS.get(kind, ["cosine", "jaccard"]))
    given = {"input.kind": kind, "input.mode": mode, "canopy.metric": metric}
    choices = {
        "refine.method": ["kmeans", "em", "agglomerative"],
        "refine.clusters": ["canopies", 1, 3, 1000],
        "refine.linkage": ["single", "average"],
        "refine.sample": [1, 4],
        "canopy.warmup": [10, 200],
        "input.group_by": ["team"],
        "input.time": ["at"],
        "input.where": [{"live": True}],
    }
    if kind == "vector" and metric != "haversine":
        choices["input.scale"] = ["standard", "range"]
    if mode == "append":
        choices["refine.half_life"] = ["1m"]
    given |= {key: luck.choice(values) for key, values in choices.items() if luck.random() < 0.35}
    if given.get("refine.method") == "em":
        given["refine.outside"] = luck.random() < 0.5
    if luck.random() < 0.2:
        given |= {"canopy.max": luck.choice([1, 5]), "canopy.when_full": luck.choice(["evict", "reject"])}
    if luck.random() < 0.2:
        given |= {"canopy.expire_after": "100s", "input.time": "at"}
    return given


def draw_record(luck, kind, number, oddness):
    def usually(value, odd=ODD_VALUES):
        return luck.choice(odd) if luck.random() < oddness else value

    def phrase(length):
        first = luck.randrange(4) * 4
        return " ".join(
            usually(word, ODD_TEXTS) for word in luck.choices(WORDS.split()[first:][:5], k=length)
        )

    record = {"team": usually(luck.choice("ab"), ODD_NAMES), "live": usually(True)}
    record["at"] = usually(1_700_000_000 + number)
    if kind == "vector":
        point = [usually(luck.choice([-30, 1, 40]) + luck.gauss(0, 1), ODD_NUMBERS) for _ in range(2)]
        return record | {"vector": usually(point)}
    if kind == "record":
        fields = {"name": phrase(2), "street": phrase(3), "price": luck.uniform(0, 9), "born": "1990-01-02"}
        return record | {key: usually(value) for key, value in fields.items()}
    return record | {"text": usually(phrase(luck.randint(1, 6)))}


def send(luck, model, first, count):
    oddness, ids = luck.choice([0, 0.02, 0.3]), luck.choice([20, 10**6])
    records = [draw_record(luck, model.given["input.kind"], first + n, oddness) for n in range(count)]
    for record in luck.choices(records, k=count) if luck.random() < 0.2 else records:
        key = str(luck.choice(ODD_NAMES) if luck.random() < oddness else luck.randrange(ids))
        model.send([None if luck.random() < 0.05 else record], keys=[key.encode()])


def check_clusters(model, is_whole):
    clusters, counts = model.clusters(), model.counts()
    latest = {event["cluster"]: event for event in model.published("clusters")}
    assert clusters == {
        c: event for c, event in latest.items() if event["event"] not in ("merged", "retired")
    }
    assert set(model.hash("aliases").values()) <= clusters.keys()
    assert counts.keys() == model.centers().keys()
    for event in clusters.values():
        assert event["canopies"] and set(event["canopies"]) <= counts.keys()
        assert event["center"] is not None
        assert model.given["input.kind"] != "vector" or None not in event["center"]
    if is_whole:
        assert sum(event["size"] for event in clusters.values()) == sum(counts.values())


def check_records(model, sent):
    meta, published = model.hash("meta"), model.published("assignments")
    assert int(meta.get("rejected", 0)) == len(model.rejected())
    if model.given["input.mode"] == "append":
        assert sum(int(meta.get(key, 0)) for key in ("records", "rejected", "skipped", "filtered")) == sent
        assert len(published) == int(meta.get("records", 0))
        return
    latest = {message["id"]: message for message in sorted(published, key=lambda message: message["version"])}
    live = {record: message["cluster"] for record, message in latest.items() if message["event"] != "deleted"}
    assert model.hash("records") == live and sum(model.counts().values()) == len(live)
    assert Counter(live.values()) == {cluster: event["size"] for cluster, event in model.clusters().items()}


def check_queries(luck, model):
    with Client.from_settings(model.given) as client:
        assert client.status()["canopies"] == len(client.canopies()) == len(model.counts())
        for cluster in list(client.iter_clusters())[:3]:
            json.dumps(client.members(cluster["cluster"]), allow_nan=False)
        records = [draw_record(luck, model.given["input.kind"], 0, 0.3) for _ in range(20)]
        for found in client.match_many(records, soft=True, strict=False):
            assert set(found.get("canopies", ())) <= model.counts().keys()
            assert found.get("cluster") in (None, *model.clusters())
            json.dumps(found, allow_nan=False)


def run(redis_url, name, seed):
    luck = random.Random(seed)
    model, sent = Rig(redis_url, name, draw_settings(luck), partitions=luck.choice([1, 3])), 0
    for _ in range(3):
        send(luck, model, sent, count := luck.choice([1, 3, 40, 300]))
        sent += count
        model.run()
        check_records(model, sent)
        check_clusters(model, "refine.half_life" not in model.given)
        if not model.counts():
            continue
        check_queries(luck, model)
        if luck.random() < 0.2:
            with archive.compress(file := io.BytesIO()) as packed:
                archive.dump(store := Store(model.settings()), packed)
            file.seek(0)
            archive.load(store, file, replace=True)
        elif luck.random() < 0.2 and "canopy.max" not in model.given:
            rebuild(model.settings())


@pytest.mark.parametrize("seed", range(12))
def test_nothing_stops_the_stream_and_every_view_of_it_agrees(redis_server, name, seed):
    run(redis_server.url, name, seed)


if __name__ == "__main__":
    with RedisServer(binary=redis_or_valkey()) as server:
        for seed in range(*map(int, sys.argv[1:])):
            print(seed, flush=True)
            run(server.url, f"seed-{seed}", seed)
