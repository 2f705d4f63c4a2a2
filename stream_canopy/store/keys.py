"""The Redis keys of one model. docs/architecture.md says what the private ones hold."""

import secrets
from typing import NamedTuple

FORMAT = 1
STAMP_LENGTH = 16


class Keys(NamedTuple):
    # Public.
    meta: str
    centers: str
    counts: str
    clusters: str
    aliases: str
    records: str
    events: str
    # Private, and part of the model.
    head: str
    origins: str
    stats: str
    samples: str
    kept: str
    marks: str
    absorbed: str
    labellers: str
    pieces: str
    queue: str
    cursors: str
    outboxes: str
    reasons: str
    activity: str
    # Private, and of use only to running workers.
    log: str
    staged: str
    turns: str
    workers: str
    pause: str

    @classmethod
    def of(cls, name: str, prefix: str = "") -> "Keys":
        """The braces put all of them in one Redis Cluster slot, as scripts require."""
        return cls(*(f"{{{name}}}:{prefix}{key}" for key in cls._fields))


def random_ids(count: int) -> list[str]:
    """Random and not counted, since a counter in Redis repeats after a failover."""
    digits = secrets.token_hex(count * STAMP_LENGTH // 2)
    return [digits[start : start + STAMP_LENGTH] for start in range(0, len(digits), STAMP_LENGTH)]


def new_stamp() -> str:
    return random_ids(1)[0]
