"""The client protocol on confluent-kafka."""

import re
import time
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from operator import itemgetter
from typing import Any

import confluent_kafka as library
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType

from stream_canopy.broker import failures
from stream_canopy.broker.client import (
    COMMITTED_TIMEOUT,
    REQUEST_TIMEOUT,
    Denied,
    Membership,
    ProducerPlan,
    TooLarge,
    Topic,
)
from stream_canopy.broker.options import METADATA_AGE_MS, SHARED_DEFAULTS, passed_through, security_options
from stream_canopy.broker.protocol import OutOfRange, Position, Span
from stream_canopy.config.schema import KafkaSettings
from stream_canopy.errors import SettingsError
from stream_canopy.formats.wire import Outgoing, Run

_SECURITY_NAMES = {
    "protocol": "security.protocol",
    "mechanism": "sasl.mechanism",
    "username": "sasl.username",
    "password": "sasl.password",
    "ca_file": "ssl.ca.location",
    "cert_file": "ssl.certificate.location",
    "key_file": "ssl.key.location",
    "key_password": "ssl.key.password",
}
_DEFAULTS = SHARED_DEFAULTS | {
    "log_level": 0,
    "allow.auto.create.topics": False,
    "socket.nagle.disable": True,
}
_CONSUMER = {
    "group.protocol": "classic",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "enable.partition.eof": True,
    "topic.metadata.refresh.interval.ms": METADATA_AGE_MS,
    "fetch.wait.max.ms": 100,
    "max.partition.fetch.bytes": 4 << 20,
    # The default stops fetching for a whole second each time the prefetch queue fills.
    "fetch.queue.backoff.ms": 5,
    "retry.backoff.max.ms": 200,
}
_PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "delivery.report.only.error": True,
    # Short, so that a transaction's messages travel while its offsets do.
    "linger.ms": 1,
    # Back-to-back transactions are told to retry until the one before has written its markers.
    "retry.backoff.ms": 2,
    "retry.backoff.max.ms": 500,
    # The topic sets the limit on a message, and callers bound what is queued.
    "message.max.bytes": 64 << 20,
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
}
_ISOLATION = {True: library.IsolationLevel.READ_COMMITTED, False: library.IsolationLevel.READ_UNCOMMITTED}


class Librdkafka:
    def __init__(self, kafka: KafkaSettings) -> None:
        self.kafka = kafka
        self.options = security_options(kafka, _SECURITY_NAMES) | passed_through(kafka)
        if "log.level" in self.options:
            self.options["log_level"] = self.options.pop("log.level")
        # Even at level 0 the library writes a fenced producer's error to stderr. Nobody reads this queue.
        self.options.setdefault("log.queue", not self.options.keys() & {"log_level", "debug"})
        self._complaints: list[KafkaError] = []
        self._admin = self.build(AdminClient, {"error_cb": self._complaints.append})
        self._has_controller = False
        self._reach()

    def build(self, kind: type, defaults: dict[str, Any], fixed: dict[str, Any] | None = None) -> Any:
        base = _DEFAULTS | {"bootstrap.servers": self.kafka.bootstrap_servers, "error_cb": lambda _: None}
        try:
            return kind(base | defaults | self.options | (fixed or {}))
        except KafkaException as error:
            raise SettingsError(f"kafka.options: {error.args[0].str()}") from None

    def _reach(self) -> None:
        """Why a connection failed comes only through the error callback."""
        deadline = time.monotonic() + REQUEST_TIMEOUT
        wait = 0.25
        while True:
            with suppress(KafkaException):
                self._admin.list_topics(self.kafka.topics.input, timeout=wait)
                return
            self._admin.poll(0)
            causes = [error for error in self._complaints if error.code() != KafkaError._ALL_BROKERS_DOWN]
            if any(error.code() == KafkaError._AUTHENTICATION for error in causes):
                raise failures.failure(self.kafka, failures.BAD_CREDENTIALS, "", "sign in", "")
            wait = min(2 * wait, deadline - time.monotonic())
            if wait <= 0 or any(error.code() == KafkaError._SSL for error in causes):
                # Drops the address before the cause and the connection's state after it.
                cause = re.sub(r"^\S+: | \(after \d+ms.*", "", causes[-1].str()) if causes else ""
                raise failures.unreachable(self.kafka, cause)

    @contextmanager
    def doing(self, what: str, needs: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as raised:
            error = raised.args[0]
            # A failed transaction names the topic only in its text.
            if error.code() in failures.TOO_LARGE and (named := re.search(r" (\S+) \[\d+\]", error.str())):
                raise TooLarge(named[1]) from None
            raise failures.failure(self.kafka, error.code(), error.str(), what, needs) from None

    def describe(self, topic: str) -> Topic | None:
        self._admin.poll(0)
        self._complaints.clear()
        with self.doing(f"look up topic {topic}", failures.needed_on(self.kafka, topic)):
            try:
                return self._describe(topic)
            except KafkaException as error:
                if error.args[0].code() == failures.UNKNOWN_TOPIC:
                    return None
                raise

    def _describe(self, topic: str) -> Topic:
        # librdkafka sends most admin calls to the controller, and waits in vain if the cluster names none.
        if not self._has_controller:
            cluster = self._admin.list_topics(topic, timeout=REQUEST_TIMEOUT)
            self._has_controller = cluster.controller_id in cluster.brokers
            if error := cluster.topics[topic].error:
                raise KafkaException(error)
            if not self._has_controller:
                return Topic(None, len(cluster.topics[topic].partitions))
        asked = library.TopicCollection([topic])
        found = self._admin.describe_topics(asked, request_timeout=REQUEST_TIMEOUT)[topic].result()
        halves = (found.topic_id.get_most_significant_bits(), found.topic_id.get_least_significant_bits())
        topic_id = "".join(f"{half % 2**64:016x}" for half in halves)
        return Topic(topic_id if any(halves) else None, len(found.partitions))

    def create(self, topic: str, partitions: int | None, config: Mapping[str, str]) -> None:
        new = NewTopic(topic, partitions or -1, config=dict(config))
        with self.doing(f"create the missing topic {topic}", "Create"):
            if not self._has_controller:
                # Asking about the topic is then the only way left.
                asker = self.build(library.Producer, {"allow.auto.create.topics": True})
                asker.list_topics(topic, timeout=REQUEST_TIMEOUT)
                return
            error = self._admin.create_topics([new], request_timeout=2 * REQUEST_TIMEOUT)[topic].exception()
            if error and error.args[0].code() != failures.TOPIC_EXISTS:
                raise error

    def size_limit(self, topic: str) -> int | None:
        if self._has_controller:
            resource = ConfigResource(ResourceType.TOPIC, topic)
            with suppress(Denied, KeyError), self.doing(f"read the size limit of {topic}", "DescribeConfigs"):
                config = self._admin.describe_configs([resource], request_timeout=REQUEST_TIMEOUT)[resource]
                return int(config.result()["max.message.bytes"].value)
        return None

    def spans(self, topic: str, partitions: Sequence[int], stable: bool = True) -> dict[int, Span]:
        def offsets(spec: OffsetSpec) -> dict[int, int]:
            asked = {TopicPartition(topic, partition): spec for partition in partitions}
            found = self._admin.list_offsets(
                asked, isolation_level=_ISOLATION[stable], request_timeout=REQUEST_TIMEOUT
            )
            return {at.partition: future.result().offset for at, future in found.items()}

        with self.doing(f"look up the offsets of topic {topic}", "Describe"):
            first, end = offsets(OffsetSpec.earliest()), offsets(OffsetSpec.latest())
        return {partition: Span(first[partition], end[partition]) for partition in partitions}

    def consumer(self, topic: str, with_headers: bool) -> "_Consumer":
        return _Consumer(self, topic, with_headers)

    def producer(self, plan: ProducerPlan) -> "_Producer":
        return _Producer(self, plan)

    def close(self) -> None:
        self._admin = None


def _stamped(topic: str, positions: Mapping[int, Position]) -> list[TopicPartition]:
    return [TopicPartition(topic, partition, at.offset, at.stamp) for partition, at in positions.items()]


class _Consumer:
    def __init__(self, client: Librdkafka, topic: str, with_headers: bool) -> None:
        self._client = client
        self._topic, self._with_headers = topic, with_headers
        self._consumer = client.build(library.Consumer, _CONSUMER | {"group.id": client.kafka.group_id})
        self._positions: dict[int, int] = {}
        # The rebalance callback reports the first. librdkafka looks up the group even if it never joins.
        self._harmless = {KafkaError._MAX_POLL_EXCEEDED, failures.GROUP_DENIED}
        self.membership = Membership()

    def join(self) -> None:
        self._harmless.remove(failures.GROUP_DENIED)
        self._consumer.subscribe([self._topic], on_assign=self._assigned, on_revoke=self._revoked)

    def _assigned(self, consumer: library.Consumer, assigned: list[TopicPartition]) -> None:
        metadata = consumer.consumer_group_metadata()
        # The metadata of a member that was expelled meanwhile is blank, and Kafka would not check it.
        owned = [at.partition for at in assigned] if consumer.memberid() else []
        self.membership = Membership(owned, metadata)
        consumer.assign([])

    def _revoked(self, *_: object) -> None:
        self.membership = Membership()

    def seek(self, offsets: Mapping[int, int]) -> None:
        with self._client.doing(f"read topic {self._topic}", "Read"):
            self._consumer.assign([TopicPartition(self._topic, *at) for at in offsets.items()])
        self._positions = dict(offsets)

    def poll(self, limit: int, timeout: float) -> list[Run]:
        with self._client.doing(f"read topic {self._topic}", "Read"):
            # With a timeout, `consume` would wait to fill the batch.
            messages = self._consumer.consume(limit, 0)
            if not messages and timeout and (first := self._consumer.poll(timeout)) is not None:
                messages = [first, *(self._consumer.consume(limit - 1, 0) if limit > 1 else ())]
            if events := list(filter(Message.error, messages)):
                messages = [message for message in messages if message.error() is None]
                for event in events:
                    self._note(event)
        messages.sort(key=Message.partition)
        runs, start = [], 0
        while start < len(messages):
            partition = messages[start].partition()
            end = bisect_right(messages, partition, start, key=Message.partition)
            runs.append(run := self._columns(partition, messages[start:end]))
            self._positions[partition] = max(self._positions.get(partition, 0), run.offsets[-1] + 1)
            start = end
        return runs

    def _note(self, event: Any) -> None:
        code = event.error().code()
        if code == KafkaError._PARTITION_EOF:
            self._positions[event.partition()] = event.offset()
        elif code in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            raise OutOfRange(event.partition())
        elif code not in self._harmless:
            raise KafkaException(event.error())

    def _columns(self, partition: int, messages: list[Any]) -> Run:
        def column(getter: Any) -> list[Any]:
            return list(map(getter, messages))

        timestamps = list(map(itemgetter(1), map(Message.timestamp, messages)))
        headers = column(Message.headers) if self._with_headers else None
        keys, values = column(Message.key), column(Message.value)
        span = range(messages[0].offset(), messages[-1].offset() + 1)
        offsets = span if len(span) == len(messages) else column(Message.offset)
        return Run(partition, offsets, keys, values, timestamps, headers)

    def positions(self) -> dict[int, int]:
        return dict(self._positions)

    def committed(self, partitions: Sequence[int]) -> dict[int, Position]:
        asked = [TopicPartition(self._topic, partition) for partition in partitions]
        with self._client.doing(f"read the group's offsets in topic {self._topic}", "Describe"):
            found = _checked(self._consumer.committed(asked, COMMITTED_TIMEOUT))
        return {at.partition: Position(at.offset, at.metadata or "") for at in found if at.offset >= 0}

    def commit(self, positions: Mapping[int, Position]) -> None:
        with self._client.doing(f"commit offsets in topic {self._topic}", "Read"):
            _checked(self._consumer.commit(offsets=_stamped(self._topic, positions), asynchronous=False))

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()


def _checked(results: list[TopicPartition]) -> list[TopicPartition]:
    for result in results:
        if result.error:
            raise KafkaException(result.error)
    return results


class _Producer:
    def __init__(self, client: Librdkafka, plan: ProducerPlan) -> None:
        self._client = client
        self._plan = plan
        self._what = f"write to {', '.join(plan.topics)}"
        self._failed: list[tuple[KafkaError, str]] = []
        fixed: dict[str, Any] = {
            "batch.size": min(int(client.options.get("batch.size", plan.batch_bytes)), plan.batch_bytes),
        }
        defaults = dict(_PRODUCER)
        if plan.transactional_id:
            fixed["transactional.id"] = plan.transactional_id
            fixed["transaction.timeout.ms"] = int(plan.timeout * 1000)
        else:
            # A transaction fails by itself if one of its messages does, which spares a callback for each.
            failed = self._failed
            fixed["on_delivery"] = lambda error, message: failed.append((error, message.topic()))
            defaults["message.timeout.ms"] = int(plan.timeout * 1000)
        self._producer = client.build(library.Producer, defaults, fixed)
        with client.doing(self._what, "Write"):
            # Otherwise the first message to each topic waits for a timer to look up its partitions.
            for topic in plan.topics:
                self._producer.list_topics(topic, timeout=REQUEST_TIMEOUT)
            if plan.transactional_id:
                self._producer.init_transactions(COMMITTED_TIMEOUT)

    @contextmanager
    def _writing(self, what: str) -> Iterator[None]:
        with self._client.doing(what, "Write"):
            try:
                yield
            except KafkaException as error:
                # Once a transaction has failed, most calls say only "erroneous state". This one says why.
                if self._plan.transactional_id and error.args[0].code() == KafkaError._STATE:
                    self._producer.begin_transaction()
                raise

    def begin(self) -> None:
        with self._client.doing(self._what, "Write"):
            self._producer.begin_transaction()

    def send(self, outgoing: Outgoing) -> None:
        produce, topic = self._producer.produce, outgoing.topic
        with self._writing(f"write to {topic}"):
            if outgoing.headers is None:
                any(map(produce, repeat(topic), outgoing.values, outgoing.keys))
            else:
                for value, key, headers in zip(outgoing.values, outgoing.keys, outgoing.headers, strict=True):
                    produce(topic, value, key, headers=list(headers))
            self._producer.poll(0)
        self._raise_first_failure()

    def flush(self) -> None:
        with self._client.doing(self._what, "Write"):
            # Messages time out by themselves; short waits let Ctrl-C through.
            while self._producer.flush(0.2) and not self._failed:
                pass
        self._raise_first_failure()

    def _raise_first_failure(self) -> None:
        for error, topic in self._failed:
            if error.code() in failures.TOO_LARGE:
                raise TooLarge(topic)
            raise failures.failure(
                self._client.kafka, error.code(), error.str(), f"write to {topic}", "Write"
            )

    def send_offsets(self, positions: Mapping[int, Position], membership: Membership) -> None:
        offsets = _stamped(self._client.kafka.topics.input, positions)
        with self._writing(self._what):
            self._producer.send_offsets_to_transaction(offsets, membership.metadata, self._plan.timeout)

    def commit(self) -> None:
        with self._client.doing(self._what, "Write"):
            self._producer.commit_transaction(self._plan.timeout)

    def abort(self) -> None:
        with self._client.doing(self._what, "Write"):
            self._producer.abort_transaction(self._plan.timeout)

    def close(self) -> None:
        # The library's own close would flush first. The handle is destroyed with its last reference.
        with suppress(KafkaException):
            self._producer.purge(blocking=False)
