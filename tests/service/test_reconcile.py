"""A consumer that replays the clusters topic ends with what Redis holds."""

import json

import msgpack
import pytest

from stream_canopy.broker.client import ProducerPlan
from stream_canopy.formats.wire import Outgoing
from stream_canopy.store import archive
from stream_canopy.store.connection import Store
from tests.service.harness import Rig, blobs, steps

FAR = ((100, 100), (200, 200))


def replayed(model, topic=None, decode=json.loads):
    events = (decode(message.value()) for message in model.kafka.read(topic or f"{model.name}.clusters"))
    latest = {event["cluster"]: event for event in events}
    return {
        cluster: event for cluster, event in latest.items() if event["event"] not in ("merged", "retired")
    }


def built(model, more=None):
    model.send_vectors(blobs(300))
    model.run(more)
    return model


@pytest.mark.parametrize("format, decode", [("json", json.loads), ("msgpack", msgpack.unpackb)])
def test_a_reset_retires_the_old_ids_and_a_restart_publishes_nothing(rig, format, decode):
    model = built(rig({"output.format": format}))
    old = model.clusters()
    archive.delete(Store(model.settings()))
    model.run()
    assert replayed(model, decode=decode) == model.clusters() and not old.keys() & model.clusters().keys()
    count = len(model.kafka.read(f"{model.name}.clusters"))
    model.run()
    assert len(model.kafka.read(f"{model.name}.clusters")) == count == 9


def test_a_running_worker_undoes_the_events_that_redis_lost(rig):
    model = built(rig({"refine.every": "1ms"}))
    earlier = {key: model.redis.dump(key) for key in model.redis.keys(model.key("*"))}
    model.send_vectors(blobs(100, FAR))
    steps([worker := model.worker()], 30)
    lost = model.clusters()
    model.redis.delete(*model.redis.keys(model.key("*")))
    for key, dumped in earlier.items():
        model.redis.restore(key, 0, dumped)
    model.clock.sleep(2)
    steps([worker], 30)
    assert len(lost) == 5 and lost.keys() != model.clusters().keys()
    assert replayed(model) == model.clusters()


def test_another_topic_gets_the_clusters_that_no_longer_change(rig):
    model = built(rig())
    model.run({"kafka.topics.clusters": "other"})
    assert replayed(model, "other") == model.clusters() != {}


def test_models_that_share_a_topic_leave_each_others_ids_alone(rig):
    first = built(rig({"kafka.topics.clusters": "shared"}))
    second = Rig(first.given["redis.url"], f"{first.name}-2", first.given | {"name": f"{first.name}-2"})
    second.kafka = first.kafka
    second.run()
    assert replayed(first, "shared") == first.clusters() | second.clusters()
    assert len(replayed(first, "shared")) == 6


def test_events_behind_an_open_transaction_are_not_published_again(rig):
    model = rig({"refine.every": "1ms"})
    topic, hanging = f"{model.name}.clusters", model.kafka.client_of(model.worker().broker)
    model.kafka.create_topic(topic)
    model.send_vectors(blobs(300))
    steps([first := model.worker()], 8)
    producer = hanging.producer(ProducerPlan([topic], 1000, 1, "dead"))
    producer.begin()
    producer.send(Outgoing(topic, [b"x"], [b""]))
    model.send_vectors(blobs(100, FAR))
    steps([first], 20)
    first.broker.close()
    steps([second := model.worker()], 20)
    model.kafka.expire_transactions()
    steps([second], 20)
    versions = [(event["cluster"], event["version"]) for event in model.published("clusters")]
    assert len(set(versions)) == len(versions) and len(model.clusters()) == 5
