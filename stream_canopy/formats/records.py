"""Documents to records: the id, time, group and filter that messages and files share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stream_canopy.config import InputSettings
from stream_canopy.formats import limits
from stream_canopy.formats.decoded import Decoded, by_position
from stream_canopy.formats.times import read_times
from stream_canopy.formats.where import Where
from stream_canopy.spaces.base import Flags, Floats, Ints
from stream_canopy.spaces.cells import pick, sort_of
from stream_canopy.spaces.documents import Documents


@dataclass(slots=True)
class Arrivals:
    """Messages or rows that could be parsed. A deletion has a document too, perhaps an empty one."""

    rows: Ints  # positions in the input, ascending
    documents: Documents
    deleted: Flags | None = None
    rejected: dict[int, str] = field(default_factory=dict)  # those that could not be parsed, by position

    @classmethod
    def merge(cls, parts: Sequence["Arrivals"], rejected: dict[int, str]) -> "Arrivals":
        for part in parts:
            rejected = rejected | part.rejected
        filled = [part for part in parts if len(part.rows)] or parts[:1]
        if len(filled) == 1:
            return replace(filled[0], rejected=rejected)
        rows = np.concatenate([part.rows for part in filled])
        order = np.argsort(rows, kind="stable")
        documents = Documents.join([part.documents for part in filled]).take(order)
        deleted = np.concatenate([part.deletions() for part in filled])[order]
        return cls(rows[order], documents, deleted, rejected)

    def deletions(self) -> Flags:
        return np.zeros(len(self.rows), np.bool_) if self.deleted is None else self.deleted

    def without(self, problems: dict[int, str]) -> "Arrivals":
        """Rejects the documents at these places."""
        if not problems:
            return self
        kept = np.delete(np.arange(len(self.rows)), list(problems))
        rejected = self.rejected | by_position(self.rows, problems)
        return Arrivals(self.rows[kept], self.documents.take(kept), self.deletions()[kept], rejected)


class RecordReader:
    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._where = Where(settings.where) if settings.where else None

    def read(self, arrivals: Arrivals, names: list[Any], stamps: Floats) -> Decoded:
        """`names` has each one's id, or an exception that says why not. `stamps` are default times."""
        settings, documents = self._settings, arrivals.documents
        deleted = arrivals.deletions()
        filtered = ~deleted & ~self._where.keeps(documents) if self._where else np.zeros_like(deleted)
        # In upsert mode a record that no longer passes the filter must not stay as it was.
        empty = deleted | filtered
        upsert = settings.mode == "upsert"

        times, groups = stamps, None
        problems: dict[int, str] = {}
        if settings.time:
            times, problems = read_times(documents.column(settings.time), times, settings.time)
            times[list(problems)] = stamps[list(problems)]
        if settings.group_by:
            name = f"{settings.group_by} (input.group_by)"
            groups, faults = names_of(documents.column(settings.group_by), name, limits.GROUP_LENGTH)
            problems |= faults
            if empty.any():
                groups = ["" if gone else group for group, gone in zip(groups, empty.tolist(), strict=True)]
        problems = {position: reason for position, reason in problems.items() if not empty[position]}
        ids, faults = names_of(names, "the id", limits.ID_LENGTH)
        problems |= {at: reason for at, reason in faults.items() if not empty[at] or (upsert and deleted[at])}

        kept = np.ones_like(empty) if upsert else ~empty
        kept[[*problems, *faults]] = False
        rows = arrivals.rows
        rejected = arrivals.rejected | by_position(rows, problems)
        if not kept.all():
            places = np.flatnonzero(kept)
            rows, ids, times = rows[places], pick(ids, places), times[places]
            groups = None if groups is None else pick(groups, places)
        if not (filled := kept & ~empty).all():
            documents = documents.take(np.flatnonzero(filled))
        return Decoded(
            rows,
            ids,
            documents,
            times,
            groups,
            empty[kept] if len(documents) < len(ids) else None,
            dict(sorted(rejected.items())),
            skipped=0 if upsert else int(deleted.sum()),
            filtered=int(filtered.sum()),
        )


def names_of(values: list[Any], what: str, longest: int) -> tuple[list[str], dict[int, str]]:
    """Ids or groups as text, and the reasons for those that cannot be one."""
    types = set(map(type, values))
    names = values if types == {str} else list(map(str if types == {int} else name_of, values))
    problems: dict[int, str] = {}
    if all(names) and max(map(len, names), default=0) <= longest:
        return names, problems
    for position, name in enumerate(names):
        if name and len(name) <= longest:
            continue
        value = values[position]
        if name:
            problems[position] = f"{what} is longer than the limit of {longest} characters"
        elif isinstance(value, Exception):
            problems[position] = str(value)
        elif value is None or value == "":
            problems[position] = f"{what} is {'missing' if value is None else 'empty'}"
        else:
            problems[position] = f"{what} must be text or a number, not {sort_of(value)}"
    return names, problems


def name_of(value: Any) -> str:
    """7, 7.0 and "7" are one name. What cannot be a name gives ""."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, int | float) else ""
