"""Brokers for one model on one Kafka, and the few steps of a worker that the tests repeat."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec

from stream_canopy import broker
from stream_canopy.config.schema import Settings
from stream_canopy.config.values import Secret
from stream_canopy.formats.wire import Outgoing
from tests.servers.kafka import Kafka
from tests.servers.memory import MemoryKafka
from tests.servers.process import HOST, free_port, wait_until

CLIENTS = ["librdkafka", "kafka-python"]


class Rig(ExitStack):
    def __init__(self, kafka, name, client):
        super().__init__()
        self.kafka, self.name, self.client = kafka, name, client
        self.input = f"{name}.input"
        self.assignments = f"{name}.assignments"

    def settings(self, topics=None, options=None, input=None, **kafka):
        defaults = {
            "bootstrap_servers": self.kafka.address,
            "client": self.client,
            "topics": {"input": self.input, "clusters": None, "rejected": None} | (topics or {}),
            "options": {"heartbeat.interval.ms": 100} | (options or {}),
        }
        tree = {"name": self.name, "kafka": defaults | kafka, "input": input or {}}
        return msgspec.convert(tree, Settings, dec_hook=lambda _, written: Secret.parse(written))

    def connect(self, **settings):
        connect = self.kafka.connect if isinstance(self.kafka, MemoryKafka) else broker.connect
        member = connect(self.settings(**settings))
        self.callback(member.close)
        return member

    def join(self, **settings):
        member = self.connect(**settings)
        member.prepare()
        return member

    def owner(self, **settings):
        """The only member, reading every partition from its start."""
        member = self.join(**settings)
        (owned,) = settle(member)
        member.seek(dict.fromkeys(owned, 0))
        return member

    def outputs(self, *values):
        return [Outgoing(self.assignments, [b"key"] * len(values), values)]

    def published(self, isolation="read_committed"):
        return [message.value() for message in self.kafka.read(self.assignments, isolation)]


def nowhere():
    return Kafka(f"{HOST}:{free_port()}")


def at_once(check, cases):
    """Runs checks that mostly wait for timeouts side by side."""
    with ThreadPoolExecutor(len(cases)) as pool:
        for running in [pool.submit(check, *case) for case in cases]:
            running.result()


def settle(*members):
    """Each member's partitions, once every member has some and every partition has one owner."""

    def shared():
        for member in members:
            assert member.poll(10, 0.02) == [] or not member.rebalanced()
        owned = [member.take() for member in members]
        everything = sorted(partition for partitions in owned for partition in partitions)
        return all(owned) and everything == members[0].partitions() and owned

    return wait_until(shared, "the group to settle")


def gather(member, count, limit=1000):
    runs = []

    def enough():
        runs.extend(member.poll(limit, 0.05))
        return sum(len(run.offsets) for run in runs) >= count

    wait_until(enough, f"{count} messages")
    return runs


def values(runs):
    return [value for run in runs for value in run.values]


def poll_until(member, condition, what):
    """Polls a member that must get no messages meanwhile."""

    def met():
        assert member.poll(10, 0.05) == []
        return condition()

    wait_until(met, what)
