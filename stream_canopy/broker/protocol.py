"""The little that a worker needs of Kafka."""

from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple, Protocol

from stream_canopy.errors import Unavailable
from stream_canopy.formats.wire import Outgoing, Run


class Interrupted(Unavailable):
    """A publish failed or its outcome is unknown. The worker takes its partitions again."""


class TopicMissing(Unavailable):
    """The input topic does not exist, or not yet again."""


class Position(NamedTuple):
    offset: int  # the next one to read
    stamp: str


class Span(NamedTuple):
    first: int
    end: int  # the last stable offset: where a read_committed consumer stops


class OutOfRange(Exception):
    """The partition no longer holds the offset that was sought."""

    def __init__(self, partition: int) -> None:
        super().__init__(partition)
        self.partition = partition


class Broker(Protocol):
    """One member of the consumer group, with its producer. Any call may raise Unavailable."""

    def prepare(self) -> None:
        """Checks the input topic, creates missing output topics, and joins the group."""

    def size_limit(self, topic: str) -> int:
        """The most bytes of key, value and headers that an output topic takes in one message.

        A larger message is published with an empty value and its size in the header `oversize`.
        """

    def poll(self, limit: int, timeout: float) -> list[Run]:
        """Up to `limit` messages. Waits up to `timeout` for the first one and never to fill the batch.

        At most one run per partition. Gives nothing from a rebalance until the next `take` and `seek`.
        Raises OutOfRange.
        """

    def rebalanced(self) -> bool:
        """Whether a `take` is due: since the last one the assignment was changed or lost, a poll raised,
        or the input topic was made again."""

    def take(self) -> list[int]:
        """The partitions owned now. Saves the group metadata that `publish` uses until the next take.

        Also aborts a transaction that was left open, and replaces a producer that cannot go on.
        Nothing is owned in the middle of a rebalance.
        """

    def committed(self, partitions: Sequence[int]) -> dict[int, Position]:
        """The group's offsets, after waiting out pending transactions. Partitions with none are left out."""

    def spans(self, partitions: Sequence[int]) -> dict[int, Span]: ...

    def partitions(self) -> list[int]:
        """Every partition of the input topic."""

    def topic_id(self) -> str | None:
        """The input topic's id, fresh from the broker; None where it does not tell."""

    def seek(self, offsets: Mapping[int, int]) -> None:
        """Reads on from these offsets, dropping anything fetched ahead."""

    def positions(self) -> dict[int, int]:
        """The next offset to read in each owned partition, past markers and aborted messages.

        Empty whenever `poll` gives nothing for want of a `take` and `seek`.
        """

    def publish(self, outgoing: Sequence[Outgoing], positions: Mapping[int, Position]) -> None:
        """Starts to send the messages and commit the positions, in one transaction. See `confirm`.

        There is at least one position, and each is in a partition of the last `take`.
        """

    def confirm(self) -> None:
        """Returns once the last `publish` has succeeded; raises Interrupted if that is not certain.

        The worker may poll and decode in between.
        """

    def read_output(self, topic: str) -> Generator[list[Run], None, None]:
        """An output topic's messages so far, with headers, a short poll at a time. Waits out transactions."""

    def close(self) -> None:
        """Leaves the group at once."""
