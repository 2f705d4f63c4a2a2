"""Message values or lines of a file to documents: the size limit, the format and the envelope."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stream_canopy.config import Settings
from stream_canopy.formats.debezium import read_change
from stream_canopy.formats.limits import MESSAGE_BYTES
from stream_canopy.formats.parsing import Parsed, attempt_each, parse_each
from stream_canopy.formats.records import Arrivals
from stream_canopy.formats.vectors import parse_vectors
from stream_canopy.spaces import space_type
from stream_canopy.spaces.base import Ints
from stream_canopy.spaces.cells import pick
from stream_canopy.spaces.documents import Documents, other_jobs

# Parses the payloads at these positions.
ParseAt = Callable[[Ints], Parsed]


def read_payloads(
    payloads: Sequence[bytes | None], settings: Settings, format: str, parse_at: ParseAt | None = None
) -> Arrivals:
    """`parse_at` takes the place of the format's own parser."""
    # A null counts as empty here, and is told apart below.
    filled: Sequence[Any] = [payload or b"" for payload in payloads] if None in payloads else payloads
    waiting = np.ones(len(payloads), np.bool_)
    parts: list[Arrivals] = []
    rejected = {}
    if max(map(len, filled), default=0) > MESSAGE_BYTES:
        rejected = {
            position: f"the message is larger than the limit of {MESSAGE_BYTES >> 20} MiB"
            for position, payload in enumerate(filled)
            if len(payload) > MESSAGE_BYTES
        }
        filled = [b"" if position in rejected else payload for position, payload in enumerate(filled)]
        waiting[list(rejected)] = False
    quick = not parse_at and not settings.input.envelope and is_numeric(settings)
    as_sent = (*other_jobs(settings.input), *settings.input.where)
    if quick and (vectors := parse_vectors(filled, format, as_sent)):
        documents, positions = vectors
        parts.append(Arrivals(positions, documents))
        waiting[positions] = False
    if filled is not payloads:
        nulls = np.array([position for position, payload in enumerate(payloads) if payload is None], np.int64)
        parts.append(Arrivals(nulls, Documents([{}] * len(nulls)), np.ones(len(nulls), np.bool_)))
        waiting[nulls] = False
    positions = np.flatnonzero(waiting)
    parsed = parse_at(positions) if parse_at else parse_each(pick(filled, positions), format)
    parts.append(_arrivals(positions, parsed, debezium=settings.input.envelope == "debezium"))
    return Arrivals.merge(parts, rejected)


def is_numeric(settings: Settings) -> bool:
    return space_type(settings).defaults.numeric


def _arrivals(positions: Ints, parsed: Parsed, *, debezium: bool) -> Arrivals:
    rows, problems = parsed
    deleted = None
    if debezium:
        changes, errors = attempt_each(read_change, rows)
        problems = {place: str(error) for place, error in errors.items()} | problems
        rows = [change and change.row for change in changes]
        deleted = np.array([bool(change and change.deleted) for change in changes], np.bool_)
    arrivals = Arrivals(positions, Documents(rows), deleted)
    return arrivals.without(problems)
