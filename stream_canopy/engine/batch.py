"""What goes into the engine and what comes out."""

from dataclasses import dataclass

from stream_canopy.spaces.base import Flags, Floats, Ints, Values


@dataclass(slots=True)
class Batch:
    """Good records in arrival order, column by column."""

    ids: list[str]
    values: Values  # one row for each record that is not a deletion
    times: Floats  # event time, in seconds since 1970
    groups: list[str] | None = None  # None without `input.group_by`; "" for a deletion
    deleted: Flags | None = None  # None if there are no deletions; only in upsert mode

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(slots=True)
class Assignments:
    """The messages of the assignments topic, column by column."""

    rows: Ints  # the row of the batch that caused each, ascending
    ids: list[str]
    starts: Ints  # assignment i has `canopies[starts[i]:starts[i + 1]]`
    canopies: list[str]
    spawned: Flags
    distance: Floats  # NaN stands for null
    clusters: list[str | None]
    groups: list[str] | None = None
    events: list[str] | None = None  # upsert mode: assigned, reassigned or deleted
    versions: list[int] | None = None  # upsert mode

    def __len__(self) -> int:
        return len(self.ids)
