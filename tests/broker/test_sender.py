"""Feeding and sampling the input topic, with no group."""

from collections import Counter
from contextlib import closing

import pytest
from kafka.partitioner import murmur2

from stream_canopy import broker
from stream_canopy.errors import CanopyError
from stream_canopy.formats.wire import Outgoing
from tests.broker.rig import CLIENTS, Rig, values


@pytest.fixture(params=CLIENTS)
def rig(request, kafka, name):
    return Rig(kafka, name, request.param)


def test_the_topic_is_created_and_gets_every_message_in_order(rig):
    sent = [b"%d" % n for n in range(3000)] + [None]
    with broker.open_sender(rig.settings()) as sender:
        for start in range(0, len(sent), 1000):
            part = sent[start : start + 1000]
            sender.send(Outgoing(rig.input, [b"key"] * len(part), part))
    assert [message.value() for message in rig.kafka.read(rig.input)] == sent


def test_keys_go_to_the_partitions_that_java_would_choose(rig):
    rig.kafka.create_topic(rig.input, 7)
    keys = [b"id-%d" % n for n in range(100)]
    with broker.open_sender(rig.settings()) as sender:
        sender.send(Outgoing(rig.input, keys, keys))
    placed = {message.key(): message.partition() for message in rig.kafka.read(rig.input)}
    assert placed == {key: (murmur2(key) & 0x7FFFFFFF) % 7 for key in keys}


def test_the_topics_own_size_limit_is_the_only_one(rig):
    rig.kafka.create_topic(rig.input, config={"max.message.bytes": "3000000"})
    with broker.open_sender(rig.settings()) as sender:
        sender.send(Outgoing(rig.input, [None], [b"x" * 2_000_000]))
    too_large = pytest.raises(CanopyError, match=f"max.message.bytes of topic {rig.input}")
    with too_large, broker.open_sender(rig.settings()) as sender:
        sender.send(Outgoing(rig.input, [None], [b"x" * 4_000_000]))
    assert [len(value) for value in values(broker.read_topic(rig.settings(), 10))] == [2_000_000]


def test_a_sample_is_shared_among_partitions_and_ends_with_the_topic(rig):
    rig.kafka.create_topic(rig.input, 4)
    rig.kafka.produce(rig.input, [b"deleted"] * 5 + [b"a"] * 100, partition=0)
    rig.kafka.delete_records(rig.input, 0, before=5)
    rig.kafka.produce(rig.input, [b"b"] * 100, partition=1)
    rig.kafka.produce(rig.input, [b"c"] * 10, partition=2, transaction="commit")
    rig.kafka.produce(rig.input, [b"aborted"], partition=2, transaction="abort")

    assert Counter(values(broker.read_topic(rig.settings(), 90))) == {b"a": 40, b"b": 40, b"c": 10}
    assert Counter(values(broker.read_topic(rig.settings(), 1000))) == {b"a": 100, b"b": 100, b"c": 10}
    groups = rig.kafka.admin.list_consumer_groups().result().valid
    assert rig.name not in [group.group_id for group in groups]


def test_both_clients_give_a_topic_the_same_id(kafka, name):
    rigs = [Rig(kafka, name, client) for client in CLIENTS]
    kafka.create_topic(rigs[0].input)
    ids = set()
    for rig in rigs:
        with closing(broker.open_topic(rig.settings())) as topic:
            ids.add(topic.topic_id())
    assert len(ids) == 1 and None not in ids
