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
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from stream_canopy.broker.client import Membership, TooLarge, Topic
from stream_canopy.broker.member import Member
from stream_canopy.broker.protocol import OutOfRange, Position, Span
from stream_canopy.errors import Unavailable
from stream_canopy.formats.wire import Run

FAIL, LOSE_REPLY = "fail", "lose reply"


@dataclass(eq=False)
class _Transaction:
    state: str = "open"
    logs: list = field(default_factory=list)
    offsets: dict = field(default_factory=dict)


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


class _Deferred(Future):
    def __init__(self, work):
        super().__init__()
        self._work = work

    def run(self):
        work, self._work = self._work, None
        if work:
            try:
                work()
            except Unavailable as error:
                self.set_exception(error)
            else:
                self.set_result(None)

    def result(self, timeout=None):
        self.run()
        return super().result(0)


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
        client = _Client(self, settings)
        member = Member(client, settings.kafka, client.defer)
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
        begun = self.open_transactions.setdefault("input", _Transaction()) if transaction else None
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


class _Client:
    def __init__(self, kafka, settings):
        self.kafka, self.settings = kafka, settings
        self.flight = self.last_consumer = None

    def defer(self, work):
        self.flight = _Deferred(work)
        return self.flight

    @contextmanager
    def request(self, operation):
        fault = self.kafka.faults(self, operation)
        if fault == FAIL:
            raise Unavailable(f"{operation} failed")
        yield
        if fault == LOSE_REPLY:
            raise Unavailable(f"{operation} got no reply")

    def describe(self, topic):
        with self.request("describe"):
            found = self.kafka.topics().get(topic)
            return found and Topic(found.id, len(found.logs))

    def create(self, topic, partitions, config):
        self.kafka.create_topic(topic, partitions or 1, config)

    def size_limit(self, topic):
        return int(self.kafka.topic_config(topic)["max.message.bytes"])

    def spans(self, topic, partitions, stable=True):
        with self.request("spans"):
            logs = self.kafka.logs(topic)
            if max(partitions) >= len(logs):
                raise Unavailable("no such partition")
            return {
                p: Span(logs[p].first, logs[p].stable_end() if stable else len(logs[p].slots))
                for p in partitions
            }

    def consumer(self, output=None):
        if output:
            return _Consumer(self, output, with_headers=True)
        self.last_consumer = _Consumer(
            self, self.settings.kafka.topics.input, self.settings.input.schema_registry
        )
        return self.last_consumer

    def producer(self, plan):
        with self.request("open_producer"):
            self.kafka.end_transaction(plan.transactional_id, "abort")
            return _Producer(self, plan.transactional_id)

    def close(self):
        pass


class _Consumer:
    def __init__(self, client, topic, with_headers):
        self._client, self._kafka = client, client.kafka
        self._topic, self._with_headers = topic, with_headers
        self._group = client.kafka.groups[client.settings.kafka.group_id]
        self._positions = {}
        self._subscribed = False
        self._generation = None
        self.membership = Membership()

    def join(self):
        self._subscribed = True

    def _follow_group(self):
        """The eager protocol: every member gives up everything, and the last to do so ends the rebalance."""
        group = self._group
        partitions = len(self._kafka.logs(self._topic))
        if self not in group.members or partitions != group.partitions:
            group.rebalance()
        if group.rejoined is not None:
            if self._generation is not None:
                self._generation, self._positions, self.membership = None, {}, Membership()
            for members in (group.members, group.rejoined):
                if self not in members:
                    members.append(self)
            if all(member in group.rejoined for member in group.members):
                group.generation += 1
                group.rejoined, group.partitions = None, partitions
                step = len(group.members)
                group.assignments = {m: range(i, partitions, step) for i, m in enumerate(group.members)}
        elif self._generation != group.generation:
            self._generation = group.generation
            self.membership = Membership(list(group.assignments[self]), (self, group.generation))

    def seek(self, offsets):
        self._positions = dict(offsets)

    def poll(self, limit, timeout):
        with self._client.request("poll"):
            if self._subscribed:
                self._follow_group()
            runs = []
            for partition, log in enumerate(self._kafka.logs(self._topic)):
                if partition in self._positions and (messages := self._fetch(partition, log, limit)):
                    limit -= len(messages)
                    runs.append(self._columns(partition, messages))
            return runs

    def _fetch(self, partition, log, limit):
        position, messages = self._positions[partition], []
        if not log.first <= position <= len(log.slots):
            raise OutOfRange(partition)
        while position < log.stable_end() and len(messages) < limit:
            if (message := log.slots[position]) and message.state() == "commit":
                messages.append(message)
            position += 1
        self._positions[partition] = position
        return messages

    def _columns(self, partition, messages):
        rows = [(m.offset(), m.key(), m.value(), m.timestamp()[1], m.headers()) for m in messages]
        *columns, headers = map(list, zip(*rows, strict=True))
        return Run(partition, *columns, headers if self._with_headers else None)

    def positions(self):
        return dict(self._positions)

    def committed(self, partitions):
        with self._client.request("committed"):
            asked = {(self._client.settings.kafka.group_id, self._topic, p) for p in partitions}
            # Waiting for a transaction whose worker does not run ends in its timeout.
            for transactional_id, transaction in list(self._kafka.open_transactions.items()):
                if asked & transaction.offsets.keys():
                    self._kafka.end_transaction(transactional_id, "abort")
            offsets = self._group.offsets
            return {p: offsets[self._topic, p] for p in partitions if (self._topic, p) in offsets}

    def commit(self, positions):
        with self._client.request("commit"):
            self._group.check(self, self._generation)
            self._group.offsets |= {(self._topic, p): position for p, position in positions.items()}

    def close(self):
        self._group.remove(self)


class _Producer:
    def __init__(self, client, transactional_id):
        self._client, self._kafka, self._id = client, client.kafka, transactional_id
        self._transaction = None

    def begin(self):
        self._transaction = self._kafka.open_transactions[self._id] = _Transaction()

    def _check_not_fenced(self):
        if self._transaction and self._transaction.state != "open":
            raise Unavailable("the transaction was aborted")

    def send(self, outgoing):
        with self._client.request("send"):
            self._check_not_fenced()
            for index, (key, value) in enumerate(zip(outgoing.keys, outgoing.values, strict=True)):
                headers = outgoing.headers and outgoing.headers[index]
                self._kafka.append(outgoing.topic, key, value, headers, self._transaction)

    def flush(self):
        with self._client.request("flush"):
            pass

    def send_offsets(self, positions, membership):
        kafka = self._client.settings.kafka
        with self._client.request("send_offsets"):
            self._check_not_fenced()
            self._kafka.groups[kafka.group_id].check(*membership.metadata)
            for partition, position in positions.items():
                self._transaction.offsets[kafka.group_id, kafka.topics.input, partition] = position

    def commit(self, outcome="commit"):
        with self._client.request("end_transaction"):
            self._check_not_fenced()
            self._kafka.end_transaction(self._id, outcome)

    def abort(self):
        self.commit("abort")

    def close(self):
        pass
