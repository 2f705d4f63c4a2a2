"""The client protocol on kafka-python."""

import logging
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from operator import attrgetter
from typing import Any

import kafka as library
from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec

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
    "protocol": "security_protocol",
    "mechanism": "sasl_mechanism",
    "username": "sasl_plain_username",
    "password": "sasl_plain_password",
    "ca_file": "ssl_cafile",
    "cert_file": "ssl_certfile",
    "key_file": "ssl_keyfile",
    "key_password": "ssl_password",
}
_REQUEST_MS = int(REQUEST_TIMEOUT * 1000)
_DEFAULTS = SHARED_DEFAULTS | {
    "bootstrap_timeout_ms": _REQUEST_MS,
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
}
_CONSUMER = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
    "metadata_max_age_ms": METADATA_AGE_MS,
    "fetch_max_wait_ms": 100,
}
_PRODUCER = {
    "enable_idempotence": True,
    "linger_ms": 20,
    "retry_backoff_ms": 5,
    "max_block_ms": int(COMMITTED_TIMEOUT * 1000),
    "max_request_size": 64 << 20,
}
_CLASSES = (library.KafkaAdminClient, library.KafkaConsumer, library.KafkaProducer)
_JOIN_WAIT_MS = 1000


class _Complaints(logging.Handler):
    """Keeps the library's log, which can quote passwords, out of ours. It says why a connection failed."""

    cause: Exception | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection") and isinstance(record.args, tuple):
            for error in record.args:
                # The last attempt is cut short by the deadline, so the first one tells more.
                if isinstance(error, Exception) and (self.cause is None or _refuses_sign_in(error)):
                    self.cause = error


def _refuses_sign_in(error: object) -> bool:
    return getattr(error, "errno", None) in failures.SIGN_IN_REFUSED


_complaints = _Complaints()
logging.getLogger("kafka").addHandler(_complaints)
logging.getLogger("kafka").propagate = False
logging.getLogger("kafka").setLevel(logging.WARNING)


def _underscored(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace(".", "_"): value for name, value in options.items()}


class KafkaPython:
    def __init__(self, kafka: KafkaSettings) -> None:
        self.kafka = kafka
        self.options = security_options(kafka, _SECURITY_NAMES) | _underscored(passed_through(kafka))
        for name in self.options:
            if not any(name in kind.DEFAULT_CONFIG for kind in _CLASSES):
                raise SettingsError(f"kafka.options: kafka-python has no option {name}")
        self._admin = self.build(library.KafkaAdminClient, {"request_timeout_ms": _REQUEST_MS})

    def build(self, kind: Any, defaults: dict[str, Any], fixed: dict[str, Any] | None = None) -> Any:
        config = _underscored(_DEFAULTS) | defaults | self.options | (fixed or {})
        config["bootstrap_servers"] = [server.strip() for server in self.kafka.bootstrap_servers.split(",")]
        _complaints.cause = None
        with self.doing("sign in", ""):
            try:
                return kind(**{name: value for name, value in config.items() if name in kind.DEFAULT_CONFIG})
            except errors.KafkaTimeoutError:
                if (cause := _complaints.cause) and _refuses_sign_in(cause):
                    raise cause from None
                detail = str(cause or "")
                # The library drops a refusal that it reads together with the end of the connection.
                if self.kafka.security.username and "socket disconnected" in detail:
                    detail += ". It may have refused the username, password or mechanism"
                raise failures.unreachable(self.kafka, detail) from None
            except (errors.KafkaConfigurationError, ValueError, TypeError) as error:
                raise SettingsError(f"kafka-python refused the settings under kafka: {error}") from None

    @contextmanager
    def doing(self, what: str, needs: str) -> Iterator[None]:
        try:
            yield
        except errors.KafkaError as error:
            # The transaction manager passes on a broker's error only as text.
            quoted = re.search(r"\[Error (\d+)\]", str(error))
            code = getattr(error, "errno", int(quoted[1]) if quoted else None)
            raise failures.failure(self.kafka, code, str(error), what, needs) from None

    def describe(self, topic: str) -> Topic | None:
        with self.doing(f"look up topic {topic}", failures.needed_on(self.kafka, topic)):
            (found,) = self._admin.describe_topics([topic])
            if found["error_code"] == failures.UNKNOWN_TOPIC:
                return None
            if found["error_code"]:
                raise errors.for_code(found["error_code"])()
        topic_id = uuid.UUID(str(found.get("topic_id") or uuid.UUID(int=0)))
        return Topic(topic_id.hex if topic_id.int else None, len(found["partitions"]))

    def create(self, topic: str, partitions: int | None, config: Mapping[str, str]) -> None:
        with (
            self.doing(f"create the missing topic {topic}", "Create"),
            suppress(errors.TopicAlreadyExistsError),
        ):
            self._admin.create_topics({topic: {"num_partitions": partitions or -1, "configs": config}})

    def size_limit(self, topic: str) -> int | None:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic)
        with suppress(Denied, KeyError), self.doing(f"read the size limit of {topic}", "DescribeConfigs"):
            configs = self._admin.describe_configs([resource], config_filter="all")
            return int(configs["topic"][topic]["max.message.bytes"]["value"])
        return None

    def spans(self, topic: str, partitions: Sequence[int], stable: bool = True) -> dict[int, Span]:
        def offsets(spec: OffsetSpec) -> dict[int, int]:
            asked = {TopicPartition(topic, partition): spec for partition in partitions}
            found = self._admin.list_partition_offsets(
                asked, "read_committed" if stable else "read_uncommitted"
            )
            return {at.partition: answer.offset for at, answer in found.items()}

        with self.doing(f"look up the offsets of topic {topic}", "Describe"):
            first, end = offsets(OffsetSpec.EARLIEST), offsets(OffsetSpec.LATEST)
        return {partition: Span(first[partition], end[partition]) for partition in partitions}

    def consumer(self, topic: str, with_headers: bool) -> "_Consumer":
        return _Consumer(self, topic, with_headers)

    def producer(self, plan: ProducerPlan) -> "_Producer":
        return _Producer(self, plan)

    def close(self) -> None:
        self._admin.close()


def _stamped(topic: str, positions: Mapping[int, Position]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {
        TopicPartition(topic, p): OffsetAndMetadata(at.offset, at.stamp, -1) for p, at in positions.items()
    }


class _Consumer(library.ConsumerRebalanceListener):
    def __init__(self, client: KafkaPython, topic: str, with_headers: bool) -> None:
        self._client = client
        self._topic, self._with_headers = topic, with_headers
        self._library: Any = None
        self._joining = False
        self._sought: list[TopicPartition] = []
        self.membership = Membership()

    def join(self) -> None:
        group = {"group_id": self._client.kafka.group_id}
        self._library = self._client.build(library.KafkaConsumer, _CONSUMER | group)
        self._library.subscribe([self._topic], listener=self)
        # A leader that has not looked up the topic yet would assign nothing.
        with self._client.doing(f"read topic {self._topic}", "Read"):
            self._library.bootstrap(_REQUEST_MS, refresh=True)
        self._joining = True

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        for at in assigned:
            # With no position the library would look up the group's offset, and raise if there is none.
            self._library.seek(at, 0)
            self._library.pause(at)
        self.membership = Membership([at.partition for at in assigned], self._library.group_metadata())
        self._joining = False

    def on_partitions_revoked(self, revoked: object) -> None:
        self.membership = Membership()
        self._joining = True
        # Without this, a rejoin for new partitions is never finished if a poll times out halfway through it.
        self._library._coordinator.request_rejoin()

    def seek(self, offsets: Mapping[int, int]) -> None:
        self._library = self._library or self._client.build(library.KafkaConsumer, _CONSUMER)
        self._sought = [TopicPartition(self._topic, partition) for partition in offsets]
        if not self._library.subscription():
            self._library.assign(self._sought)
        self._library.pause(*self._library.assignment())
        for at in self._sought:
            self._library.seek(at, offsets[at.partition])
            self._library.resume(at)

    def poll(self, limit: int, timeout: float) -> list[Run]:
        with self._client.doing(f"read topic {self._topic}", "Read"):
            try:
                found = self._library.poll(timeout * 1000, limit)
            except errors.OffsetOutOfRangeError as error:
                raise OutOfRange(next(iter(error.args[0])).partition) from None
            except errors.LogTruncationError as error:
                raise OutOfRange(next(iter(error.divergent_offsets)).partition) from None
            if self._joining:
                # A join that ends between two polls is thrown away and begun again, for the whole group.
                self._library._coordinator.ensure_active_group(_JOIN_WAIT_MS)
        return [self._columns(at.partition, records) for at, records in found.items()]

    def _columns(self, partition: int, records: list[Any]) -> Run:
        def column(name: str) -> list[Any]:
            return list(map(attrgetter(name), records))

        headers = column("headers") if self._with_headers else None
        return Run(partition, column("offset"), column("key"), column("value"), column("timestamp"), headers)

    def positions(self) -> dict[int, int]:
        with self._client.doing(f"read topic {self._topic}", "Read"):
            return {at.partition: self._library.position(at, 0) for at in self._sought}

    def committed(self, partitions: Sequence[int]) -> dict[int, Position]:
        positions = {}
        with self._client.doing(f"read the group's offsets in topic {self._topic}", "Describe"):
            for partition in partitions:
                at = TopicPartition(self._topic, partition)
                if found := self._library.committed(at, metadata=True, timeout_ms=COMMITTED_TIMEOUT * 1000):
                    positions[partition] = Position(found.offset, found.metadata or "")
        return positions

    def commit(self, positions: Mapping[int, Position]) -> None:
        with self._client.doing(f"commit offsets in topic {self._topic}", "Read"):
            self._library.commit(_stamped(self._topic, positions), _REQUEST_MS)

    def close(self) -> None:
        if self._library:
            with suppress(errors.KafkaError):
                self._library.close(autocommit=False, timeout_ms=_REQUEST_MS)


class _Producer:
    def __init__(self, client: KafkaPython, plan: ProducerPlan) -> None:
        self._client = client
        self._what = f"write to {', '.join(plan.topics)}"
        self._sent: list[tuple[str, list[Any]]] = []
        self._timeout = plan.timeout
        timeout_ms = int(plan.timeout * 1000)
        fixed: dict[str, Any] = {
            "batch_size": min(int(client.options.get("batch_size", plan.batch_bytes)), plan.batch_bytes),
        }
        if plan.transactional_id:
            fixed |= {"transactional_id": plan.transactional_id, "transaction_timeout_ms": timeout_ms}
        timeouts = {"request_timeout_ms": timeout_ms, "delivery_timeout_ms": timeout_ms + 1000}
        self._producer = client.build(library.KafkaProducer, _PRODUCER | timeouts, fixed)
        try:
            with client.doing(self._what, "Write"):
                if plan.transactional_id:
                    self._producer.init_transactions()
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        with self._client.doing(self._what, "Write"):
            self._producer.begin_transaction()

    def send(self, outgoing: Outgoing) -> None:
        send, topic = self._producer.send, outgoing.topic
        headers = repeat(None) if outgoing.headers is None else map(_filled, outgoing.headers)
        futures: list[Any] = []
        self._sent.append((topic, futures))
        with self._writing(topic):
            for value, key, header in zip(outgoing.values, outgoing.keys, headers, strict=False):
                # The library refuses a message with neither key nor value.
                futures.append(send(topic, b"" if value is key is None else value, key, header))

    def flush(self) -> None:
        for topic, futures in self._sent:
            with self._writing(topic):
                # A flush raises UnknownError when a batch is split for its size, and the halves go on.
                while not all(map(attrgetter("is_done"), futures)):
                    with suppress(errors.UnknownError):
                        self._producer.flush(self._timeout)
                for error in filter(None, map(attrgetter("exception"), futures)):
                    raise error
        self._sent = []

    @contextmanager
    def _writing(self, topic: str) -> Iterator[None]:
        """One message that is too large fails the calls and messages after it, so look for it first."""
        with self._client.doing(f"write to {topic}", "Write"):
            try:
                yield
            except errors.KafkaError:
                for sent_to, futures in self._sent:
                    if any(getattr(sent.exception, "errno", None) in failures.TOO_LARGE for sent in futures):
                        raise TooLarge(sent_to) from None
                raise

    def send_offsets(self, positions: Mapping[int, Position], membership: Membership) -> None:
        self.flush()
        offsets = _stamped(self._client.kafka.topics.input, positions)
        with self._client.doing(self._what, "Write"):
            self._producer.send_offsets_to_transaction(offsets, membership.metadata)

    def commit(self) -> None:
        with self._client.doing(self._what, "Write"):
            self._producer.commit_transaction()

    def abort(self) -> None:
        with self._client.doing(self._what, "Write"):
            self._producer.abort_transaction()

    def close(self) -> None:
        # Closing flushes first and, if that times out, raises before it stops the sending thread.
        with suppress(errors.KafkaError):
            self._producer.close(timeout=0)
        self._producer._sender.force_close()


def _filled(headers: Sequence[tuple[str, bytes | None]]) -> list[tuple[str, bytes]]:
    """The library refuses a header with no value."""
    return [(name, value or b"") for name, value in headers]
