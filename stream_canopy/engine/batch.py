"""What goes into the engine and what comes out."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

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

    def take(self, rows: Ints) -> "Batch":
        """These rows, which ascend."""
        if len(rows) == len(self):
            return self
        picked, value_rows, deleted = rows.tolist(), rows, None
        if self.deleted is not None:
            deleted = self.deleted[rows]
            value_rows = (np.cumsum(~self.deleted) - 1)[rows[~deleted]]
        groups = None if self.groups is None else [self.groups[row] for row in picked]
        ids = [self.ids[row] for row in picked]
        return Batch(ids, self.values[value_rows], self.times[rows], groups, deleted)

    def head(self, count: int, without: Collection[int]) -> tuple["Batch", Ints]:
        """The first rows, less some, and which rows those are."""
        rows = np.delete(np.arange(count), list(without)) if without else np.arange(count)
        return self.take(rows), rows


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

    @classmethod
    def concatenate(cls, parts: Sequence["Assignments"]) -> "Assignments":
        if len(parts) == 1:
            return parts[0]

        def column(name: str) -> list[Any]:
            return list(chain.from_iterable(getattr(part, name) or () for part in parts))

        def array(dtype: type, pieces: Iterable[np.ndarray]) -> np.ndarray:
            return np.concatenate([np.empty(0, dtype), *pieces])

        return cls(
            array(np.int64, (part.rows for part in parts)),
            column("ids"),
            np.append(0, np.cumsum(array(np.int64, (np.diff(part.starts) for part in parts)))),
            column("canopies"),
            array(bool, (part.spawned for part in parts)),
            array(float, (part.distance for part in parts)),
            column("clusters"),
            column("groups") or None,
            column("events") or None,
            column("versions") or None,
        )
