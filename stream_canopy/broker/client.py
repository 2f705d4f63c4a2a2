"""What a Kafka library must provide. Everything built on these calls is written once, for both libraries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from stream_canopy.broker.protocol import Position, Span
from stream_canopy.errors import CanopyError, Unavailable
from stream_canopy.formats.wire import Outgoing, Run

# Seconds. A call that gets no answer in its time raises Unavailable.
REQUEST_TIMEOUT = 5.0
# Long enough for the broker to abort a dead worker's transaction.
COMMITTED_TIMEOUT = 20.0


class Denied(CanopyError):
    """Kafka refused the account or the request, and would refuse it again."""


class TooLarge(Unavailable):
    """A topic refused a message or a batch for its size."""

    def __init__(self, topic: str) -> None:
        super().__init__(f"a message is larger than the max.message.bytes of topic {topic}")
        self.topic = topic


class Topic(NamedTuple):
    id: str | None
    partitions: int


@dataclass(frozen=True, eq=False)
class Membership:
    """Partitions with the group metadata they were assigned under. Every rebalance makes a new one."""

    partitions: Sequence[int] = ()
    metadata: object = None


class Consumer(Protocol):
    """Reads one topic, read_committed, and only from offsets that it was given."""

    membership: Membership

    def join(self) -> None: ...

    def seek(self, offsets: Mapping[int, int]) -> None: ...

    def poll(self, limit: int, timeout: float) -> list[Run]:
        """At most one run per partition. Rebalances happen in this call and no other."""

    def positions(self) -> dict[int, int]: ...

    def committed(self, partitions: Sequence[int]) -> dict[int, Position]: ...

    def commit(self, positions: Mapping[int, Position]) -> None: ...

    def close(self) -> None: ...


class Producer(Protocol):
    """Idempotent, and partitions keys as Java does. After any error it is only fit to be closed."""

    def begin(self) -> None: ...

    def send(self, outgoing: Outgoing) -> None: ...

    def flush(self) -> None:
        """Raises unless everything sent outside a transaction has arrived."""

    def send_offsets(self, positions: Mapping[int, Position], membership: Membership) -> None: ...

    def commit(self) -> None: ...

    def abort(self) -> None: ...

    def close(self) -> None:
        """Drops whatever is still unsent."""


class ProducerPlan(NamedTuple):
    topics: Sequence[str]
    batch_bytes: int
    timeout: float  # for a transaction, or else for a message
    transactional_id: str | None = None


class Client(Protocol):
    def describe(self, topic: str) -> Topic | None: ...

    def create(self, topic: str, partitions: int | None, config: Mapping[str, str]) -> None:
        """No number of partitions means the broker's default. A topic that exists is left as it is."""

    def size_limit(self, topic: str) -> int | None:
        """The topic's max.message.bytes, where the account may read it."""

    def spans(self, topic: str, partitions: Sequence[int], stable: bool = True) -> dict[int, Span]:
        """Unless `stable`, they end after the messages of open transactions too."""

    def consumer(self, topic: str, with_headers: bool) -> Consumer: ...

    def producer(self, plan: ProducerPlan) -> Producer:
        """Ends any transaction that an earlier producer left open under the same id."""

    def close(self) -> None: ...
