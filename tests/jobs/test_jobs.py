"""Three whole jobs as the docs describe them, on real Kafka and Redis."""

import json
import subprocess
from collections import Counter

import numpy as np

from benchmarks.people import people
from stream_canopy import Client
from tests.servers.certificates import Certificates
from tests.servers.process import program, wait_until
from tests.servers.secured import SecuredKafka
from tests.service.harness import Rig


def tickets(dimensions, seed):
    """Customer i writes about 2 + i topics."""
    random = np.random.default_rng(seed)
    topics, rows = random.normal(size=(4, dimensions)), []
    for number in range(900):
        topic = random.integers(2 + number % 3)
        vector = topics[topic] + 0.6 * random.normal(size=dimensions)
        rows.append({"id": number, "customer": f"c{number % 3}", "embedding": vector.round(4).tolist()})
    return rows


def test_topics_for_each_customer_and_a_move_to_another_embedding_model(kafka, redis_server, name):
    given = {"input.fields": "embedding", "input.group_by": "customer", "canopy.metric": "cosine"}
    old = Rig(redis_server.url, name, given | {"input.version": "small"}, kafka, partitions=2)
    old.send(rows := tickets(384, 0))
    old.command("run", "--until-idle")
    assert Counter(cluster["group"] for cluster in old.clusters().values()) == {"c0": 2, "c1": 3, "c2": 4}
    with Client(redis_server.url, name) as client:
        assert client.cluster(client.match(rows[2]["embedding"], "c2")["cluster"])["group"] == "c2"

    _, refusal = old.command("run", more={"input.version": "large"}, status=1)
    assert "input.version" in refusal and "another `name`" in refusal
    new = Rig(redis_server.url, f"{name}-2", given | {"input.version": "large"}, kafka)
    new.send(tickets(512, 1))
    new.command("run", "--until-idle")
    old.command("reset", "--yes")
    assert len(new.clusters()) == 9 and not old.redis.keys(old.key("*"))


def test_an_alert_on_new_error_groups_with_an_account_that_cannot_create_topics(redis_server, name, tmp_path):
    def logged(level, text):
        return {"service": {"name": "shop"}, "log": {"level": level, "message": text}}

    with SecuredKafka(Certificates(tmp_path)) as kafka:
        (tmp_path / "password").write_text(kafka.PASSWORD, "utf-8")
        given = {
            "kafka.bootstrap_servers": kafka.addresses["SASL"],
            "kafka.security.protocol": "sasl_plaintext",
            "kafka.security.mechanism": "scram-sha-512",
            "kafka.security.username": kafka.USER,
            "kafka.security.password": f"file:{tmp_path / 'password'}",
            "input.kind": "log",
            "input.fields": "log.message",
            "input.where": {"log.level": ["ERROR", "FATAL"]},
            "refine.every": "300ms",
        }
        model = Rig(redis_server.url, name, given, kafka)
        kafka.allow(kafka.USER, [("READ", "TOPIC", model.topic), ("READ", "GROUP", name)])
        _, refusal = model.command("run", status=1)
        assert f"{name}.assignments" in refusal and kafka.PASSWORD not in refusal

        model.send(logged("ERROR", f"timeout after {n} ms calling 10.0.0.{n % 200}:443") for n in range(300))
        model.send(logged("INFO", f"order {n} shipped") for n in range(50))
        outputs_off = {f"kafka.topics.{topic}": None for topic in ("assignments", "clusters", "rejected")}
        with model.start("run", more=outputs_off) as worker, Client(redis_server.url, name) as client:
            try:
                wait_until(model.clusters, "the first group", 240)
                seen = list(client.events())[-1]["id"]
                model.send(logged("FATAL", f"disk /dev/sda{n} is full, cannot write") for n in range(3))
                alert = next(
                    event for event in client.events(seen, follow=True) if event["event"] == "created"
                )
                assert "is full" in client.cluster(alert["cluster"])["template"]
                assert (client.status()["filtered"], client.status()["clusters"]) == (50, 2)
            finally:
                worker.terminate()
        assert worker.returncode == 0


def test_customers_from_a_change_topic_looked_up_with_redis_cli(kafka, redis_server, name):
    model = Rig(redis_server.url, name, {"input.kind": "record", "input.envelope": "debezium"}, kafka, 3)

    def change(op, *rows):
        side = "before" if op == "d" else "after"
        events = [
            {"schema": {}, "payload": {"op": op, "before": None, "after": None, side: row}} for row in rows
        ]
        model.send(events, keys=[json.dumps({"schema": {}, "payload": {"id": row["id"]}}) for row in rows])

    def redis_cli(*command):
        line = [program("redis-cli"), "-u", redis_server.url, *command]
        return subprocess.check_output(line, text=True).strip()

    def cluster_of(record):
        return redis_cli("HGET", model.key("records"), record)

    crowd = people(600, seed=3)[0]
    fields = [field for field in max(crowd, key=len) if field != "id"]
    founder = {field: f"zzqxv {field} wkjhy" for field in fields} | {"id": "founder"}
    twin = founder | {"id": "twin", fields[0]: founder[fields[0]] + "s"}
    change("r", *crowd, founder, twin, crowd[0] | {"id": "mover"})
    model.command("run", "--until-idle")
    assert (
        cluster_of("founder") == cluster_of("twin") != cluster_of("mover") == cluster_of(str(crowd[0]["id"]))
    )
    assert json.loads(redis_cli("HGET", model.key("clusters"), cluster_of("twin")))["size"] == 2

    before = model.hash("records")
    change("u", crowd[1] | {"id": "mover"})
    change("d", founder, twin)
    model.command("run", "--until-idle")
    assert cluster_of("founder") == "" and cluster_of("mover") == cluster_of(str(crowd[1]["id"]))
    assert sum(before[record] != cluster for record, cluster in model.hash("records").items()) <= 1
    model.redis.config_set("rdbcompression", "no")
    assert not any(b"zzqxv" in model.redis.dump(key) for key in model.redis.keys(model.key("*")))
    latest = {told["id"]: told for told in sorted(model.published("assignments"), key=lambda t: t["version"])}
    assert {name: told["cluster"] for name, told in latest.items() if told["cluster"]} == model.hash(
        "records"
    )
