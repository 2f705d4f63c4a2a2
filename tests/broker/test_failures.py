"""Bad settings, outages and deaths, on real Kafka with each client."""

import logging
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from unittest.mock import Mock

import pytest
from kafka.producer.transaction_manager import TxnOffsetCommitHandler

from stream_canopy import broker
from stream_canopy.broker import kafka_python
from stream_canopy.broker.protocol import Interrupted, Position
from stream_canopy.errors import CanopyError, SettingsError, Unavailable
from stream_canopy.formats.wire import Outgoing
from tests.broker.rig import CLIENTS, Rig, at_once, gather, nowhere, settle, values
from tests.servers.kafka import KafkaServer
from tests.servers.process import wait_until

# Stops for good with its output and its offset in an open transaction.
DOOMED = """
import sys, time, confluent_kafka, kafka
from stream_canopy.broker.protocol import Position
from tests.broker.rig import Rig
from tests.servers.kafka import Kafka

def hang(producer, *_):
    producer.flush()
    print("open", flush=True)
    time.sleep(120)

kafka.KafkaProducer.commit_transaction = hang
confluent_kafka.Producer = type("Producer", (confluent_kafka.Producer,), {"commit_transaction": hang})
rig = Rig(Kafka(sys.argv[1]), *sys.argv[2:])
member = rig.owner()
member.publish(rig.outputs(b"doomed"), {0: Position(1, "doomed")})
time.sleep(120)
"""


@pytest.fixture(params=CLIENTS)
def rig(request, kafka, name):
    with Rig(kafka, name, request.param) as rig:
        kafka.create_topic(rig.input)
        yield rig


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("enable.auto.commit", "enable.auto.commit cannot be changed"),
        ("isolation_level", "isolation_level cannot be changed"),
        ("topic.acks", "topic.acks cannot be changed"),
        ("auto_offset_reset", "use kafka.start"),
        ("group.id", "use kafka.group_id"),
        ("lingr_ms", "lingr.ms"),
    ],
)
def test_an_option_that_is_unsafe_or_unknown_is_refused_by_name(client, option, message, name):
    with pytest.raises(SettingsError, match=message):
        Rig(nowhere(), name, client).connect(options={option: 1})


def test_options_reach_the_consumer_and_the_producer_in_either_spelling(rig):
    member = rig.owner(options={"client_id": "passed-through"})
    (joined,) = rig.kafka.admin.describe_consumer_groups([rig.name])[rig.name].result().members
    assert joined.client_id == "passed-through"
    member.close()
    with pytest.raises(CanopyError, match="transaction timeout is above the broker's limit"):
        rig.join(options={"transaction.timeout.ms": 3_600_000})


def test_an_unreachable_broker_is_one_line_with_nothing_logged(name, capfd, caplog):
    kafka = nowhere()

    def refused(client):
        with pytest.raises(
            Unavailable, match=f"^cannot reach Kafka at {kafka.address}.*(refused|REFUSED).*$"
        ):
            Rig(kafka, name, client).connect()

    # pytest's own handlers also listen to loggers that do not propagate.
    seen = logging.Handler()
    seen.emit = lambda record: print(record.getMessage())
    with caplog.at_level(logging.WARNING), ExitStack() as stack:
        logging.root.addHandler(seen)
        stack.callback(logging.root.removeHandler, seen)
        at_once(refused, [(client,) for client in CLIENTS])
    assert capfd.readouterr() == ("", "")


def test_an_output_topic_that_can_never_take_the_message_stops_the_worker(rig):
    rig.kafka.create_topic(rig.assignments, config={"cleanup.policy": "compact"})
    member = rig.owner()
    member.publish([Outgoing(rig.assignments, [None], [b"no key"])], {0: Position(1, "stamp")})
    with pytest.raises(CanopyError, match="compacted") as raised:
        member.confirm()
    assert not isinstance(raised.value, Unavailable)


def test_a_publish_that_outlasts_its_transaction_gets_longer_next_time(rig):
    class Slow(list):
        def __iter__(self):
            time.sleep(1.4)
            return super().__iter__()

    member = rig.owner(options={"transaction.timeout.ms": 1000})
    # Keys are gone through twice: once for their sizes and once to send them.
    outbox = ([Outgoing(rig.assignments, Slow([b"key"]), [b"slow"])], {0: Position(1, "stamp")})
    member.publish(*outbox)
    with pytest.raises(Interrupted):
        member.confirm()
    member.take()
    if not member.committed([0]):  # the first try may have landed late
        member.publish(*outbox)
        member.confirm()
    member.publish(rig.outputs(b"quick"), {0: Position(2, "stamp")})
    member.publish(rig.outputs(b"usual"), {0: Position(3, "stamp")})
    member.confirm()
    assert member.committed([0]) == {0: Position(3, "stamp")}
    assert rig.published() == [b"slow", b"quick", b"usual"]


def test_a_killed_workers_transaction_is_waited_out_and_never_seen(kafka, name):
    def inherit(client):
        with Rig(kafka, f"{name}-{client}", client) as rig:
            kafka.create_topic(rig.input)
            command = [sys.executable, "-c", DOOMED, kafka.address, rig.name, client]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as doomed:
                said = doomed.stdout.readline()
                doomed.kill()
            assert said == b"open\n"
            heir = rig.owner()
            assert heir.committed([0]) == {}
            heir.publish(rig.outputs(b"heir"), {0: Position(1, "heir")})
            heir.confirm()
            assert heir.committed([0]) == {0: Position(1, "heir")}
            assert rig.published() == [b"heir"]
            assert rig.published("read_uncommitted") == [b"doomed", b"heir"]

    at_once(inherit, [(client,) for client in CLIENTS])


def test_an_outage_raises_unavailable_and_work_goes_on_after_it(name, capfd):
    def suffer(rig, member, sender):
        member.publish(rig.outputs(b"during"), {0: Position(2, "during")})
        with pytest.raises(Unavailable):
            gather(member, 1)
        with pytest.raises(Interrupted):
            member.confirm()

    def recover(rig, member, sender):
        def republished():
            with suppress(Unavailable):
                settle(member)
                assert member.committed([0]) == {0: Position(1, "before")}
                member.publish(rig.outputs(b"after"), {0: Position(2, "after")})
                member.confirm()
                return True
            return False

        wait_until(republished, "the broker")
        sender.send(Outgoing(rig.input, [None], [b"after"]))
        sender.flush()
        member.seek({0: 0})
        assert values(gather(member, 1)) == [b"after"]
        assert member.committed([0]) == {0: Position(2, "after")}
        assert rig.published() == [b"before", b"after"]

    with KafkaServer() as kafka, ExitStack() as stack:
        workers = []
        for client in CLIENTS:
            rig = stack.enter_context(Rig(kafka, f"{name}-{client}", client))
            sender = stack.enter_context(broker.open_sender(rig.settings()))
            member = rig.owner()
            member.publish(rig.outputs(b"before"), {0: Position(1, "before")})
            member.confirm()
            workers.append((rig, member, sender))
        kafka.kill()
        at_once(suffer, workers)
        kafka.start()
        at_once(recover, workers)
    assert capfd.readouterr() == ("", "")


class TestOffsetsWhoseMarkerWasLost:
    """Kafka 4.3 gets here by a race when it is killed. This broker is told not to check what it is sent."""

    @pytest.fixture(scope="class")
    @classmethod
    def kafka(cls):
        with KafkaServer({"transaction.partition.verification.enable": "false"}) as server:
            yield server

    @pytest.fixture
    def rig(self, kafka, name):
        with Rig(kafka, name, "kafka-python") as rig:
            kafka.create_topic(rig.input, 2)
            yield rig

    @pytest.fixture
    def member(self, rig):
        """It has published once for partition 0, and has left an offset pending in partition 1."""
        member = rig.owner()
        member.publish(rig.outputs(b"once"), {0: Position(1, "stamp")})
        member.confirm()
        wait_until(rig.published, "the markers")
        transactions = member._publisher._producer._producer._transaction_manager
        offsets = kafka_python._stamped(rig.input, {1: Position(1, "aborted")})
        stray = TxnOffsetCommitHandler(transactions, member._taken.metadata, offsets, None).request
        connections = member._client._admin._manager
        connections.run(connections.send, stray)
        return member

    def test_they_are_not_withheld_for_ever(self, rig, member, monkeypatch):
        monkeypatch.setattr(kafka_python, "COMMITTED_TIMEOUT", 1)
        with pytest.raises(Unavailable, match="the group's offsets"):
            member.committed([0, 1])
        monkeypatch.undo()
        member.take()
        assert member.committed([0, 1]) == {0: Position(1, "stamp")}
        assert rig.published() == [b"once"]

    def test_the_next_commit_does_not_make_them_stand(self, rig, member, monkeypatch):
        monkeypatch.setattr(member._publisher._producer, "begin", Mock(side_effect=Unavailable("down")))
        member.publish(rig.outputs(b"failed"), {1: Position(1, "aborted")})
        with pytest.raises(Interrupted):
            member.confirm()
        member.take()
        member.publish(rig.outputs(b"next"), {0: Position(2, "next")})
        member.confirm()
        assert member.committed([0, 1]) == {0: Position(2, "next")}
