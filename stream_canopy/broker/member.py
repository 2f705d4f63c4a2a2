"""The `Broker` protocol on top of either library."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, suppress

from stream_canopy.broker.client import Client
from stream_canopy.broker.protocol import Interrupted, OutOfRange, Position
from stream_canopy.broker.publisher import FRAMING, Background, Publisher, in_thread
from stream_canopy.broker.topics import InputTopic, read_whole
from stream_canopy.config.schema import Settings
from stream_canopy.errors import CanopyError, Unavailable
from stream_canopy.formats.wire import Outgoing, Run


class Member(InputTopic):
    def __init__(self, client: Client, settings: Settings, background: Background = in_thread) -> None:
        super().__init__(client, settings)
        self._publisher = Publisher(client, settings.kafka, background)
        self._consumer = self._new_consumer()
        self._joined_id: str | None = None
        self._taken = self._consumer.membership
        # A poll failed or met another topic, so messages may have been dropped.
        self._astray = False
        self._reading = False
        self._uncommitted: Mapping[int, Position] = {}
        self._closing = ExitStack()
        self._closing.callback(client.close)
        self._closing.callback(lambda: self._consumer.close())
        self._closing.callback(self._publisher.close)
        self._closing.callback(self._confirm_if_possible)

    def prepare(self) -> None:
        topic = self.describe()
        self._publisher.ready()
        self._joined_id = topic.id
        self._consumer.join()

    def size_limit(self, topic: str) -> int:
        return self._publisher.limits[topic] - FRAMING

    def poll(self, limit: int, timeout: float) -> list[Run]:
        try:
            runs = self._consumer.poll(limit, timeout)
            # If the topic is deleted and made again, a library may read on from the old offset.
            self._astray |= self.topic_id() != self._joined_id
        except (Unavailable, OutOfRange) as error:
            self._astray = True
            self._publisher.met_outage |= isinstance(error, Unavailable)
            raise
        return runs if self._reading and not self.rebalanced() else []

    def rebalanced(self) -> bool:
        return self._astray or self._consumer.membership is not self._taken

    def take(self) -> list[int]:
        self._astray, self._reading, self._uncommitted = True, False, {}
        topic = self.describe()
        self._publisher.ready()
        if topic.id != self._joined_id:
            # A new consumer forgets the old topic's leader epochs and buffered messages.
            old, self._consumer = self._consumer, self._new_consumer()
            old.close()
            self._publisher.confirmed.clear()
            self._joined_id = topic.id
            self._consumer.join()
        # Only a poll tells a worker that it was expelled, and one whose outbox is refused never polls.
        with suppress(OutOfRange):
            self._consumer.poll(1, 0)
        self._taken = self._consumer.membership
        self._publisher.release_offsets(self._taken)
        self._astray = False
        return sorted(self._taken.partitions)

    def committed(self, partitions: Sequence[int]) -> dict[int, Position]:
        try:
            found = self._consumer.committed(partitions) if partitions else {}
        except Unavailable:
            self._publisher.met_outage = True
            raise
        if self._publisher.released:
            # The release may have undone the offsets of a transaction whose outputs stand.
            for partition in self._publisher.confirmed.keys() & partitions:
                own = self._publisher.confirmed[partition]
                if partition not in found or found[partition].offset < own.offset:
                    found[partition] = own
        return found

    def seek(self, offsets: Mapping[int, int]) -> None:
        if offsets and self._consumer.membership is self._taken:
            self._consumer.seek(offsets)
            self._reading = True

    def positions(self) -> dict[int, int]:
        return self._consumer.positions() if self._reading and not self.rebalanced() else {}

    def publish(self, outgoing: Sequence[Outgoing], positions: Mapping[int, Position]) -> None:
        self.confirm()
        if not positions or not positions.keys() <= set(self._taken.partitions):
            raise ValueError("a publish needs positions in owned partitions: they are what fences it")
        self._publisher.start(list(outgoing), dict(positions), self._taken)
        if not self._publisher.transactional:
            self._uncommitted = dict(positions)

    def confirm(self) -> None:
        positions, self._uncommitted = self._uncommitted, {}
        self._publisher.finish()
        if not positions:
            return
        # A plain commit goes under the current generation, which may not own these partitions.
        if self._consumer.membership is not self._taken:
            raise Interrupted("the group rebalanced before the offsets were committed")
        try:
            self._consumer.commit(positions)
        except Unavailable as error:
            raise Interrupted(str(error)) from error

    def read_output(self, topic: str) -> Generator[list[Run], None, None]:
        return read_whole(self._client, topic)

    def _confirm_if_possible(self) -> None:
        with suppress(CanopyError):
            self.confirm()

    def close(self) -> None:
        self._closing.close()
