"""Decoded messages or file rows, seen column by column."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_canopy.config import InputSettings
from stream_canopy.spaces.cells import Positions, pick, plain
from stream_canopy.spaces.numeric import Numbers, numbers_of

Row = dict[str, Any]


class Documents:
    """Dictionaries, read by dotted path. Formats that hold columns already override the readers."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows

    @staticmethod
    def of(values: Any, fields: Sequence[str]) -> "Documents":
        """Records as a caller writes them: dictionaries, or the bare values of the model's `fields`."""
        if (
            isinstance(values, np.ndarray)
            and values.ndim == 2
            and values.dtype.kind in "fiu"
            and len(fields) == 1
        ):
            return Columns({fields[0]: values}, len(values))
        return Documents([value if isinstance(value, dict) else _named(value, fields) for value in values])

    @staticmethod
    def join(parts: Sequence["Documents"]) -> "Documents":
        filled = [part for part in parts if len(part)]
        if len(filled) > 1:
            return _Joined(filled, None)
        return filled[0] if filled else Documents([])

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, positions: Positions) -> "Documents":
        return Documents(pick(self._rows, positions))

    def rows(self) -> Sequence[Row]:
        return self._rows

    def names(self) -> set[str]:
        """The keys at the top level, and perhaps some more. Far quicker than `paths`."""
        return set().union(*self._rows)

    def paths(self) -> dict[str, int]:
        """Each leaf's path, in the fullest document's order, and how many documents have a value there."""
        rows = self.rows()
        paths: Sequence[Collection[str]] = rows
        cells = set(map(type, chain.from_iterable(map(dict.values, rows))))
        # The keys of flat documents with no nulls are their paths already.
        if not cells <= {str, int, float, bool, list} or set(map(type, chain.from_iterable(rows))) != {str}:
            paths = [[path for path, _ in _leaves(row)] for row in rows]
        fullest: Collection[str] = max(paths, key=len, default=())
        return {**dict.fromkeys(fullest, 0), **Counter(chain.from_iterable(paths))}

    def sent(self, path: str) -> list[Any]:
        """The field as its format decoded it, and None where it is missing."""
        if "." in path:
            return _follow_each(self._rows, path)
        return list(map(dict.get, self._rows, repeat(path)))

    def column(self, path: str) -> list[Any]:
        """The field as data that both JSON and msgpack can hold, and None where it is missing."""
        values = self.sent(path)
        types = set(map(type, values))
        if types <= {str, type(None)} or (
            types == {int} and plain(ends := [min(values), max(values)]) == ends
        ):
            return values
        return list(map(plain, values))

    def numbers(self, path: str) -> Numbers:
        """The field as numbers: one, a list of them, either as text, or little-endian float32 bytes."""
        return numbers_of(self.sent(path), path)


class Columns(Documents):
    """A table. A column is a list, or a numeric array with one number or one row for each document."""

    def __init__(self, columns: Mapping[str, list[Any] | NDArray[Any]], count: int) -> None:
        self.columns, self._count = columns, count

    def __len__(self) -> int:
        return self._count

    def take(self, positions: Positions) -> "Columns":
        chosen = np.asarray(positions, np.int64)
        columns = {
            key: column[chosen] if isinstance(column, np.ndarray) else pick(column, chosen)
            for key, column in self.columns.items()
        }
        return Columns(columns, len(chosen))

    def rows(self) -> Sequence[Row]:
        cells = zip(*map(self.sent, self.columns), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in cells]

    def names(self) -> set[str]:
        return set(self.columns)

    def paths(self) -> dict[str, int]:
        paths: Counter[str] = Counter()
        for key, column in self.columns.items():
            if isinstance(column, np.ndarray):
                paths[key] += len(column)
            elif dict in set(map(type, column)):
                paths.update(path for cell in column for path, _ in _leaves({key: cell}))
            else:
                paths[key] += sum(cell is not None for cell in column)
        return +paths

    def sent(self, path: str) -> list[Any]:
        column = _column_at(self.columns, path, self._count)
        return column.tolist() if isinstance(column, np.ndarray) else column

    def numbers(self, path: str) -> Numbers:
        column = self.columns.get(path)
        return Numbers.of(column) if isinstance(column, np.ndarray) else super().numbers(path)


class _Joined(Documents):
    """Several parts end to end, or the documents at `order` among them."""

    def __init__(self, parts: Sequence[Documents], order: Positions | None) -> None:
        self._parts, self._order = parts, order

    def __len__(self) -> int:
        return sum(map(len, self._parts)) if self._order is None else len(self._order)

    def take(self, positions: Positions) -> Documents:
        return _Joined(self._parts, positions if self._order is None else pick(self._order, positions))

    def rows(self) -> Sequence[Row]:
        return self._ordered([part.rows() for part in self._parts])

    def names(self) -> set[str]:
        return set().union(*(part.names() for part in self._parts))

    def paths(self) -> dict[str, int]:
        parts = self._parts
        if self._order is not None:
            chosen, ends = np.asarray(self._order, np.int64), np.cumsum(list(map(len, parts)))
            owners = np.searchsorted(ends, chosen, side="right")
            parts = [part.take(chosen[owners == at] - ends[at] + len(part)) for at, part in enumerate(parts)]
        counts = sorted((Counter(part.paths()) for part in parts), key=len, reverse=True)
        return sum(counts, Counter())

    def sent(self, path: str) -> list[Any]:
        return self._ordered([part.sent(path) for part in self._parts])

    def numbers(self, path: str) -> Numbers:
        joined = Numbers.join([part.numbers(path) for part in self._parts])
        return joined if self._order is None else joined.take(self._order)

    def _ordered(self, columns: Sequence[Sequence[Any]]) -> list[Any]:
        joined = list(chain.from_iterable(columns))
        return joined if self._order is None else pick(joined, self._order)


def feature_paths(settings: InputSettings, documents: Documents, main: str | None) -> list[str]:
    """`input.fields`; for `auto`, the kind's `main` field if there is one, else all with no other job."""
    if settings.fields != "auto":
        return list(settings.fields)
    paths = documents.paths()
    if main is not None and main in paths:
        return [main]
    taken = other_jobs(settings)
    return [path for path in paths if not _within(path, taken)]


def late_cells(settings: InputSettings, fields: Sequence[str], documents: Documents) -> list[Row]:
    """Each document's values outside `fields`, by path. Empty if no document has any."""
    taken = [*fields, *other_jobs(settings)]
    paths = () if documents.names().issubset(taken) else documents.paths()
    late = {path for path in paths if not _within(path, taken)}
    if not late:
        return []
    # Row by row, since an object whose keys are data can give each row paths of its own.
    found = ({path: plain(cell) for path, cell in _leaves(row) if path in late} for row in documents.rows())
    return [{path: own[path] for path in sorted(own) if own[path] is not None} for own in found]


def other_jobs(settings: InputSettings) -> list[str]:
    return [name for name in (settings.id, settings.time, settings.group_by, *settings.ignore) if name]


def _within(path: str, names: Sequence[str]) -> bool:
    """Whether the path is one of these, or lies inside one."""
    return path in names or any(path.startswith(f"{name}.") for name in names)


def follow(row: Any, path: str) -> Any:
    """The value at a dotted path. A key may itself hold dots; the shortest keys are tried first."""
    if not isinstance(row, dict):
        return None
    dot = path.find(".")
    while dot >= 0:
        if (found := follow(row.get(path[:dot]), path[dot + 1 :])) is not None:
            return found
        dot = path.find(".", dot + 1)
    return row.get(path)


def _follow_each(rows: Sequence[Any], path: str) -> list[Any]:
    """Takes the usual way, a key for each part of the path, at C speed."""
    column: Iterable[Any] = rows
    *parents, leaf = path.split(".")
    for parent in parents:
        column = map(dict.get, column, repeat(parent), repeat({}))
    try:
        found = list(map(dict.get, column, repeat(leaf)))
    except TypeError:  # a parent that is no object
        found = [None] * len(rows)
    return [follow(row, path) if value is None else value for row, value in zip(rows, found, strict=True)]


def _column_at(columns: Mapping[str, Any], path: str, count: int) -> Any:
    """`follow` for documents that are held as a column for each top-level key."""
    if path in columns:
        return columns[path]
    found: list[Any] = [None] * count
    for parent in sorted((key for key in columns if path.startswith(f"{key}.")), key=len):
        inner = _follow_each(columns[parent], path[len(parent) + 1 :])
        found = [new if value is None else value for value, new in zip(found, inner, strict=True)]
    return found


def _named(value: Any, fields: Sequence[str]) -> Row:
    if len(fields) > 1 and isinstance(value, list | tuple | np.ndarray) and len(value) == len(fields):
        return dict(zip(fields, value, strict=True))
    return {fields[0]: value}


def _leaves(row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if value is None or not isinstance(key, str):
            continue
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
