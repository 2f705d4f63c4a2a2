"""A worker's producer: its output topics, their size limits, and the transaction in flight."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress

from stream_canopy.broker.client import Client, Denied, Membership, Producer, ProducerPlan, TooLarge
from stream_canopy.broker.options import TRANSACTION_TIMEOUT_MS, passed_through
from stream_canopy.broker.protocol import Interrupted, Position
from stream_canopy.broker.topics import USUAL_SIZE_LIMIT, ensure
from stream_canopy.config.schema import KafkaSettings
from stream_canopy.errors import CanopyError, Unavailable
from stream_canopy.formats.wire import Headers, Outgoing

log = logging.getLogger(__name__)

# A batch's header, a record's own fields, and the header that marks a stand-in.
FRAMING = 128
_SMALLEST_LIMIT = 1024
# Under the 15 minutes that brokers allow by default.
_LONGEST_TIMEOUT = 600.0

Background = Callable[[Callable[[], None]], Future[None]]


def in_thread(work: Callable[[], None]) -> Future[None]:
    """A daemon thread and no pool: kafka-python's commit never returns while its broker is down."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=run, name="publish", daemon=True).start()
    return future


class Publisher:
    def __init__(self, client: Client, kafka: KafkaSettings, background: Background) -> None:
        self._client = client
        self._background = background
        self._topics = topics = kafka.topics
        outputs = filter(None, (topics.assignments, topics.clusters, topics.rejected))
        self.limits = dict.fromkeys(outputs, USUAL_SIZE_LIMIT)
        self.transactional = bool(self.limits) and kafka.delivery == "exactly_once"
        # The group's generation fences a worker that lost its partitions, so ids need not follow partitions.
        self._id = f"{kafka.transactional_id}-{uuid.uuid4().hex}" if self.transactional else None
        timeout_ms = passed_through(kafka).get("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS)
        self._timeout = self._usual_timeout = float(timeout_ms) / 1000
        self._producer: Producer | None = None
        self._flight: Future[None] | None = None
        self._started = self._landed = 0.0
        self._plan: ProducerPlan | None = None
        self.confirmed: dict[int, Position] = {}
        self.released = self.met_outage = self._unreleased = False

    def ready(self) -> None:
        """Settles what is in flight. Unless that went well, replaces the producer, which aborts it."""
        with suppress(Interrupted):
            self.finish()
        if self.met_outage:
            # librdkafka's first transaction after an outage can wait on a lost coordinator for ever.
            self.met_outage = False
            self._discard()
        if self._producer or not self.limits:
            return
        for topic, limit in self.limits.items():
            if topic in (self._topics.assignments, self._topics.rejected):
                ensure(self._client, topic, None, {})
            else:
                # One partition keeps a merge's events in order. Compaction keeps each cluster's last one.
                ensure(self._client, topic, 1, {"cleanup.policy": "compact"})
            self.limits[topic] = min(self._client.size_limit(topic) or limit, limit)
        self._unreleased = self.transactional and self._plan is not None
        self._open()

    def _open(self) -> None:
        self._plan = ProducerPlan(list(self.limits), min(self.limits.values()), self._timeout, self._id)
        self._producer = self._client.producer(self._plan)

    def start(
        self, outgoing: Sequence[Outgoing], positions: Mapping[int, Position], held: Membership
    ) -> None:
        if not self.limits:
            return
        if not (producer := self._producer):
            raise Interrupted("an earlier publish failed")

        def publish() -> None:
            if self.transactional:
                producer.begin()
            for messages in outgoing:
                producer.send(_within(messages, self.limits[messages.topic] - FRAMING))
            if self.transactional:
                producer.send_offsets(positions, held)
                producer.commit()
            else:
                producer.flush()
            self.confirmed |= positions

        self._flight = self._launch(publish)

    def release_offsets(self, held: Membership) -> None:
        """After a failure, aborts an empty transaction, which ends any offsets that the id left pending.

        Kafka 4.3 drops a transaction's marker for a partition that is offline (KAFKA-20734). It then
        withholds those offsets for ever, or the id's next commit makes an aborted batch pass for published.
        """
        if not (self._unreleased and held.metadata and (producer := self._producer)):
            return

        def abort() -> None:
            producer.begin()
            producer.send_offsets({0: Position(0, "")}, held)
            producer.abort()

        self.released = True
        self._await(self._launch(abort))
        self._unreleased = False

    def _launch(self, work: Callable[[], None]) -> Future[None]:
        def timed() -> None:
            work()
            self._landed = time.monotonic()

        self._started = time.monotonic()
        return self._background(timed)

    def finish(self) -> None:
        flight, self._flight = self._flight, None
        if flight is None:
            return
        self._await(flight)
        if self._timeout > self._usual_timeout and self._landed - self._started < self._usual_timeout / 4:
            self._timeout = self._usual_timeout
            self._discard()
            with suppress(Unavailable):
                self._open()

    def _await(self, flight: Future[None]) -> None:
        try:
            flight.result(2 * self._timeout)
        except (CanopyError, TimeoutError) as error:
            self._discard()
            if not isinstance(error, Unavailable | TimeoutError):
                raise
            self._learn_from(error)
            raise Interrupted(str(error) or "Kafka did not confirm a publish in time") from error

    def _learn_from(self, error: Exception) -> None:
        """The same outbox comes again, so it must not meet the same limit of size or time for ever."""
        if isinstance(error, TooLarge):
            limit = self.limits[error.topic]
            if limit <= _SMALLEST_LIMIT:
                raise Denied(f"{error}, which must be at least {_SMALLEST_LIMIT}") from None
            with suppress(Unavailable):
                told = self._client.size_limit(error.topic)
                self.limits[error.topic] = told if told and told < limit else limit // 2
        elif time.monotonic() - self._started > self._timeout * 0.9:
            self._timeout = max(min(2 * self._timeout, _LONGEST_TIMEOUT), self._usual_timeout)

    def _discard(self) -> None:
        if self._producer:
            self._producer.close()
        self._producer = None

    def close(self) -> None:
        if self.transactional and self._plan and not self._producer:
            # Readers of the outputs would wait for a failed transaction to time out.
            with suppress(CanopyError):
                self._client.describe(self._topics.input)
                self._open()
        self._discard()


def _within(outgoing: Outgoing, limit: int) -> Outgoing:
    """Puts a stand-in for each message over `limit`: no value, and its size in the header `oversize`."""
    if outgoing.longest and outgoing.longest <= limit:
        return outgoing
    headers = outgoing.headers
    longest = sum(
        max(map(len, filter(None, column)), default=0) for column in (outgoing.keys, outgoing.values)
    )
    if longest + max(map(_header_bytes, headers or ()), default=0) <= limit:
        return outgoing
    keys, values = list(outgoing.keys), list(outgoing.values)
    headers = list(headers or [()] * len(values))
    for index, (key, value) in enumerate(zip(keys, values, strict=True)):
        label_bytes = len(key or b"") + _header_bytes(headers[index])
        if (size := label_bytes + len(value or b"")) <= limit:
            continue
        log.warning("a message of %d bytes is too large for topic %s: sent it empty", size, outgoing.topic)
        if label_bytes > limit:
            keys[index] = key and key[: limit // 4]
            headers[index] = [(name, text and text[: limit // 16]) for name, text in headers[index]]
        values[index] = b""
        headers[index] = [*headers[index], ("oversize", b"%d" % size)]
    return Outgoing(outgoing.topic, keys, values, headers)


def _header_bytes(headers: Headers) -> int:
    return sum(len(name) + len(value or b"") + 8 for name, value in headers)
