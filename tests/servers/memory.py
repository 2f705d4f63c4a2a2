"""Kafka in memory, with no threads and no clock, under the worker's real `Member`.

It has the helpers of `tests.servers.kafka.Kafka`. What time does to a real broker, a test does by hand:
`land` runs publishes that were started, `expel` ends a session, `expire_transactions` times them out.

`faults(client, operation)` is called before each operation. It returns None, FAIL (no effect, and an error)
or LOSE_REPLY (the effect, and an error). It may also raise, to crash a worker, or run other workers, to
pause this one. The operations: describe, spans, poll, committed, commit, open_producer, send, flush,
send_offsets and end_transaction.
"""

import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

from stream_canopy.broker.client import TooLarge
from stream_canopy.broker.member import Member
from stream_canopy.broker.protocol import Position
from stream_canopy.errors import Unavailable
from tests.servers.memory_client import Client, Transaction


class _Message:
    """Read as a confluent-kafka message is."""

    def __init__(self, partition, offset, key, value, headers, timestamp, transaction):
        self.partition, self.offset = lambda: partition, lambda: offset
        self.key, self.value, self.headers = lambda: key, lambda: value, lambda: headers
        self.timestamp = lambda: (1, timestamp)
        self.state = lambda: transaction.state if transaction else "commit"


@dataclass(eq=False)
class _Log:
    """One slot per offset. A transaction's marker, or a compacted message, is None."""

    slots: list = field(default_factory=list)
    first: int = 0
    open_since: dict = field(default_factory=dict)

    def stable_end(self):
        return min(self.open_since.values(), default=len(self.slots))


@dataclass
class _Topic:
    id: str
    logs: list
    config: dict


@dataclass
class _Group:
    generation: int = 0
    members: list = field(default_factory=list)
    rejoined: list | None = None  # None while the group is stable
    assignments: dict = field(default_factory=dict)
    partitions: int = 0
    offsets: dict = field(default_factory=dict)

    def rebalance(self):
        if self.rejoined is None:
            self.rejoined = []

    def remove(self, member):
        if member in self.members:
            self.members.remove(member)
            self.rebalance()

    def check(self, member, generation):
        if member not in self.members or generation != self.generation:
            raise Unavailable("the group has moved on")


class MemoryKafka:
    address = "memory:0"

    def __init__(self, faults=lambda client, operation: None):
        self.faults = faults
        self.now_ms = 1_700_000_000_000
        self.groups = defaultdict(_Group)
        self.open_transactions = {}
        self._topics = {}
        self._ids = count(1)
        self._clients = {}

    def connect(self, settings):
        client = Client(self, settings)
        member = Member(client, settings, client.defer)
        self._clients[member] = client
        return member

    def client_of(self, broker):
        """What `faults` is given for this broker's operations."""
        return self._clients[broker]

    def land(self, broker):
        """Runs the broker's publish now. Otherwise it runs when the worker waits for it."""
        if flight := self._clients[broker].flight:
            flight.run()

    def expel(self, broker):
        client = self._clients[broker]
        self.groups[client.settings.kafka.group_id].remove(client.last_consumer)

    def expire_transactions(self):
        for transactional_id in list(self.open_transactions):
            self.end_transaction(transactional_id, "abort")

    def end_transaction(self, transactional_id, outcome):
        if transaction := self.open_transactions.pop(transactional_id, None):
            transaction.state = outcome
            for log in transaction.logs:
                del log.open_since[transaction]
                log.slots.append(None)
            if outcome == "commit":
                for (group, *at), position in transaction.offsets.items():
                    self.groups[group].offsets[tuple(at)] = position

    def topics(self):
        return self._topics

    def logs(self, topic):
        if topic not in self._topics:
            raise Unavailable(f"no topic {topic}")
        return self._topics[topic].logs

    def create_topic(self, topic, partitions=1, config=None):
        logs = [_Log() for _ in range(partitions)]
        self._topics[topic] = _Topic(f"{next(self._ids):032x}", logs, dict(config or {}))

    def topic_config(self, topic):
        return {"cleanup.policy": "delete", "max.message.bytes": "1048588"} | self._topics[topic].config

    def set_topic_config(self, topic, key, value):
        self._topics[topic].config[key] = value

    def add_partitions(self, topic, total):
        self.logs(topic).extend([_Log() for _ in range(total - len(self.logs(topic)))])

    def delete_topic(self, topic):
        del self._topics[topic]
        for group in self.groups.values():
            group.offsets = {at: position for at, position in group.offsets.items() if at[0] != topic}

    def delete_records(self, topic, partition, before):
        self.logs(topic)[partition].first = before

    def compact_away(self, topic, partition, offset):
        self.logs(topic)[partition].slots[offset] = None

    def end_offsets(self, topic):
        return {partition: len(log.slots) for partition, log in enumerate(self.logs(topic))}

    def group_offsets(self, group):
        return {partition: at.offset for (_, partition), at in self.groups[group].offsets.items()}

    def reset_group_offsets(self, group, topic, offsets):
        for partition, offset in offsets.items():
            self.groups[group].offsets[topic, partition] = Position(offset, "")

    def delete_group(self, group):
        self.groups[group].offsets.clear()

    def append(self, topic, key, value, headers, transaction, partition=-1):
        logs = self.logs(topic)
        size = len(key or b"") + len(value or b"") + sum(len(n) + len(v or b"") for n, v in headers or ())
        if size + 70 > int(self.topic_config(topic)["max.message.bytes"]):
            raise TooLarge(topic)
        if partition < 0:
            partition = (next(self._ids) if key is None else zlib.crc32(key)) % len(logs)
        log = logs[partition]
        if transaction and transaction not in log.open_since:
            log.open_since[transaction] = len(log.slots)
            transaction.logs.append(log)
        headers = list(headers) if headers else None
        log.slots.append(_Message(partition, len(log.slots), key, value, headers, self.now_ms, transaction))

    def produce(self, topic, values, keys=None, partition=-1, headers=None, transaction=None):
        begun = self.open_transactions.setdefault("input", Transaction()) if transaction else None
        for index, value in enumerate(values):
            self.append(topic, keys[index] if keys else None, value, headers, begun, partition)
        self.end_transaction("input", transaction)

    def read(self, topic, isolation="read_committed"):
        everything = isolation != "read_committed"
        return [
            message
            for log in self.logs(topic)
            for message in log.slots[log.first : None if everything else log.stable_end()]
            if message and (everything or message.state() == "commit")
        ]
