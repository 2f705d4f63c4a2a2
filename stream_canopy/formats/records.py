"""Documents to records: the id, time, group and filter that messages and files share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stream_canopy.config import InputSettings
from stream_canopy.formats import limits
from stream_canopy.formats.decoded import Decoded
from stream_canopy.formats.times import read_times
from stream_canopy.formats.where import Where
from stream_canopy.spaces.base import Flags, Floats, Ints
from stream_canopy.spaces.documents import Documents, excerpt, pick


@dataclass(slots=True)
class Arrivals:
    """Messages or rows that could be parsed. A deletion has a document too, perhaps an empty one."""

    rows: Ints  # positions in the input, ascending
    documents: Documents
    times: Floats  # for those with no `input.time`
    # Takes the values of the id field and gives the ids: it knows the keys and positions to fall back on.
    complete_ids: Callable[[list[Any]], list[Any]]
    deleted: Flags | None = None
    rejected: dict[int, str] = field(default_factory=dict)  # of those that could not be parsed


class RecordReader:
    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._where = Where(settings.where) if settings.where else None

    def paths(self) -> list[str]:
        """The fields that `read` looks at."""
        named = [self._settings.id, self._settings.time, self._settings.group_by]
        return [*filter(None, named), *(path for path, _ in (self._where.tests if self._where else ()))]

    def read(self, arrivals: Arrivals) -> Decoded:
        settings, documents = self._settings, arrivals.documents
        deleted = np.zeros(len(documents), np.bool_) if arrivals.deleted is None else arrivals.deleted
        filtered = ~deleted & ~self._where.keeps(documents) if self._where else np.zeros_like(deleted)
        # In upsert mode a record that no longer passes the filter must not stay as it was.
        empty = deleted | filtered
        upsert = settings.mode == "upsert"

        times, groups = arrivals.times, None
        problems: dict[int, str] = {}
        if settings.time:
            times, problems = read_times(documents.column(settings.time), times, settings.time)
            times[list(problems)] = arrivals.times[list(problems)]
        if settings.group_by:
            name = f"{settings.group_by} (input.group_by)"
            groups, faults = names_of(documents.column(settings.group_by), name, limits.GROUP_LENGTH)
            problems |= faults
            for position in np.flatnonzero(empty).tolist():
                groups[position] = ""
        problems = {position: reason for position, reason in problems.items() if not empty[position]}
        ids, faults = names_of(
            arrivals.complete_ids(documents.column(settings.id)), "the id", limits.ID_LENGTH
        )
        problems |= {at: reason for at, reason in faults.items() if not empty[at] or (upsert and deleted[at])}

        kept = np.ones_like(empty) if upsert else ~empty
        kept[[*problems, *faults]] = False
        rows = arrivals.rows
        rejected = arrivals.rejected | dict(
            zip(rows[list(problems)].tolist(), problems.values(), strict=True)
        )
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
    if types == {int}:
        return list(map(str, values)), {}
    if types == {str} and all(values) and max(map(len, values)) <= longest:
        return values, {}
    names, problems = list(map(name_of, values)), {}
    for position, name in enumerate(names):
        if name and len(name) <= longest:
            continue
        value = values[position]
        if name:
            problems[position] = f"{what} has {len(name):,} characters; the limit is {longest}"
        elif value is None or value == "":
            problems[position] = f"{what} is {'missing' if value is None else 'empty'}"
        else:
            problems[position] = f"{what} must be text or a number, not {excerpt(value)}"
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
