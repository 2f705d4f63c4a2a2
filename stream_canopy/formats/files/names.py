"""A table's column names against those that the settings mention."""

from collections import Counter
from collections.abc import Sequence

from stream_canopy.config import InputSettings, Settings
from stream_canopy.errors import InputError
from stream_canopy.formats.where import Where

# What pandas calls the row numbers that it saves with a table.
_INDEX_NAMES = ("", "Unnamed: 0", "__index_level_0__")
_USUAL = ("vector", "text")


class Names:
    def __init__(self, settings: Settings) -> None:
        self._input = given = settings.input
        self._required = {path: "input.where" for path, _ in Where(given.where).tests}
        self._required |= dict.fromkeys([] if given.fields == "auto" else given.fields, "input.fields")
        named_id = given.id if given.id != InputSettings().id else None
        for path, setting in ((named_id, "id"), (given.time, "time"), (given.group_by, "group_by")):
            if path:
                self._required[path] = f"input.{setting}"
        wanted = (*_USUAL, given.id, *given.ignore, *settings.refine.fields, *self._required)
        self._wanted = {_folded(name): name for name in wanted}

    def known(self, cells: Sequence[str]) -> int:
        """How many of the cells name a wanted column."""
        return len({*map(_folded, cells)} & self._wanted.keys())

    def resolve(self, written: Sequence[str]) -> list[str | None]:
        """Each column's name as the settings spell it, or None if it is left out. Raises InputError."""
        exact = {name.strip() for name in written}
        names: list[str | None] = []
        for number, name in enumerate(map(str.strip, written), 1):
            wanted = self._wanted.get(_folded(name), name)
            if name in _INDEX_NAMES and (name or number == 1):
                names.append(None)
            else:
                names.append((name if wanted in exact else wanted) or f"column{number}")
        if None in names and self._input.id not in (*names, *self._required):
            names[names.index(None)] = self._input.id
        for name, count in Counter(filter(None, names)).items():
            if count > 1:
                raise InputError(f"{count} columns are named {name}")
        for path, setting in self._required.items():
            if not any(f"{path}.".startswith(f"{name}.") for name in names):
                shown = ", ".join(filter(None, names[:30]))
                raise InputError(f"{setting} names {path}, but the columns are {shown[:500]}")
        return names

    def features(self, names: Sequence[str | None]) -> list[str]:
        """The columns that a vector may be made of. The id and the group always stay as typed."""
        given = self._input
        if given.fields != "auto":
            return [name for name in given.fields if name in names and name not in (given.id, given.group_by)]
        if "vector" in names:
            return ["vector"]
        other_jobs = (None, given.id, given.time, given.group_by, *given.ignore)
        return [str(name) for name in names if name not in other_jobs]


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())
