"""Kafka messages as bytes, on their way in and out."""

from collections.abc import Sequence
from dataclasses import dataclass

Headers = Sequence[tuple[str, bytes | None]]


@dataclass(slots=True)
class Run:
    """Consecutive messages of one input partition, column by column."""

    partition: int
    offsets: Sequence[int]
    keys: list[bytes | None]
    values: list[bytes | None]
    timestamps: list[int]  # milliseconds; negative where the message has none
    headers: list[Headers | None] | None = None  # fetched only with `input.schema_registry`


@dataclass(slots=True)
class Outgoing:
    """Messages for one topic, column by column."""

    topic: str
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Headers] | None = None
    longest: int | None = None  # no message has more bytes than this, if that is known
