"""Topics, as anyone may see them without joining the group."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing

from stream_canopy.broker.client import COMMITTED_TIMEOUT, REQUEST_TIMEOUT, Client, Consumer, Topic
from stream_canopy.broker.protocol import OutOfRange, Span, TopicMissing
from stream_canopy.config.schema import Settings
from stream_canopy.errors import Unavailable
from stream_canopy.formats.wire import Run

# Kafka's default for max.message.bytes, for a topic whose own limit the account may not read.
USUAL_SIZE_LIMIT = 1_048_588


def ensure(client: Client, topic: str, partitions: int | None, config: Mapping[str, str]) -> None:
    """Creates the topic if it is missing, and returns once the brokers know it."""
    if client.describe(topic):
        return
    client.create(topic, partitions, config)
    deadline = time.monotonic() + REQUEST_TIMEOUT
    while not client.describe(topic):
        if time.monotonic() > deadline:
            raise Unavailable(f"topic {topic} was created, but Kafka does not list it yet")
        time.sleep(0.02)


def read_whole(client: Client, output: str) -> Generator[list[Run], None, None]:
    """See `Broker.read_output`."""
    topic = client.describe(output)
    spans = client.spans(output, range(topic.partitions), stable=False) if topic else {}
    if not (positions := {p: span.first for p, span in spans.items() if span.first < span.end}):
        return
    with closing(client.consumer(output, with_headers=True)) as consumer:
        consumer.seek(positions)
        moved_at = time.monotonic()
        while any(offset < spans[partition].end for partition, offset in positions.items()):
            asked_at = time.monotonic()
            try:
                runs = consumer.poll(5000, 0.02)
            except OutOfRange:
                raise Unavailable(f"retention moved the start of topic {output}") from None
            before, positions = positions, consumer.positions()
            if positions != before:
                moved_at = asked_at
            elif asked_at - moved_at > COMMITTED_TIMEOUT:
                raise Unavailable(f"a transaction in topic {output} does not end")
            yield runs


class InputTopic:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._name = client, settings.kafka.topics.input
        self._with_headers = settings.input.schema_registry is not None

    def _new_consumer(self) -> Consumer:
        return self._client.consumer(self._name, self._with_headers)

    def describe(self) -> Topic:
        if topic := self._client.describe(self._name):
            return topic
        raise TopicMissing(
            f"the input topic {self._name} does not exist: create it, send it a file with "
            "`stream-canopy feed`, or set kafka.topics.input"
        )

    def topic_id(self) -> str | None:
        return self.describe().id

    def partitions(self) -> list[int]:
        return list(range(self.describe().partitions))

    def spans(self, partitions: Sequence[int]) -> dict[int, Span]:
        return self._client.spans(self._name, partitions) if partitions else {}

    def read(self, limit: int) -> Iterator[Run]:
        """Up to `limit` of the oldest messages. Partitions share the limit, as keys may sort the data."""
        spans = self.spans(self.partitions())
        smallest_first = sorted(spans, key=lambda partition: spans[partition].end - spans[partition].first)
        with closing(self._new_consumer()) as consumer:
            for done, partition in enumerate(smallest_first):
                position, end = spans[partition]
                share = -(-limit // (len(spans) - done))
                if share and position < end:
                    consumer.seek({partition: position})
                while share and position < end:
                    try:
                        runs = consumer.poll(share, 0.1)
                    except OutOfRange:
                        # Retention has just moved the start.
                        consumer.seek({partition: self.spans([partition])[partition].first})
                        continue
                    for run in runs:
                        share -= len(run.offsets)
                        limit -= len(run.offsets)
                        yield run
                    if not runs:
                        end = min(end, self.spans([partition])[partition].end)
                    position = consumer.positions()[partition]

    def close(self) -> None:
        self._client.close()
