"""The Kafka library that a worker uses to reach `MemoryKafka`."""

from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field

from stream_canopy.broker.client import Membership, Topic
from stream_canopy.broker.protocol import OutOfRange, Span
from stream_canopy.errors import Unavailable
from stream_canopy.formats.wire import Run

FAIL, LOSE_REPLY = "fail", "lose reply"


@dataclass(eq=False)
class Transaction:
    state: str = "open"
    logs: list = field(default_factory=list)
    offsets: dict = field(default_factory=dict)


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


class Client:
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

    def consumer(self, topic, with_headers):
        consumer = _Consumer(self, topic, with_headers)
        if topic == self.settings.kafka.topics.input:
            self.last_consumer = consumer
        return consumer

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
        self._transaction = self._kafka.open_transactions[self._id] = Transaction()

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
