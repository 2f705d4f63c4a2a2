"""`input.envelope: debezium`: change events to records and deletions."""

from typing import Any, NamedTuple

from stream_canopy.formats.keys import unwrapped
from stream_canopy.spaces.documents import Row

_WRITES = ("c", "r", "u")  # create, read in a snapshot, update


class Change(NamedTuple):
    row: Row
    deleted: bool


def read_change(message: Row) -> Change:
    """Raises ValueError, with the reason, for an event that changes no row."""
    event = unwrapped(message)
    if event is None:
        return Change({}, deleted=True)
    operation = event.get("op") if isinstance(event, dict) else None
    if operation in _WRITES:
        if (after := _row(event.get("after"))) is None:
            raise ValueError(f"the Debezium event has op {operation!r} but no `after`")
        return Change(after, deleted=False)
    if operation == "d":
        return Change(_row(event.get("before")) or {}, deleted=True)
    if operation == "t":
        raise ValueError("the table was truncated, which names no rows: the model still holds its records")
    if operation is None:
        raise ValueError("not a Debezium change event (input.envelope: debezium): it has no `op`")
    raise ValueError("the Debezium event's `op` is none of c, r, u and d, so it changes no row")


def _row(image: Any) -> Row | None:
    return image if isinstance(image, dict) else None
