"""Decoded messages or file rows, seen column by column."""

import math
import struct
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_canopy.config import InputSettings

Row = dict[str, Any]
Positions = Sequence[int] | NDArray[np.int64]

_NUMBER_TYPES = {float, int}
_SORTS = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "text",
    bytes: "bytes",
    list: "a list",
    dict: "an object",
}


class Numbers(NamedTuple):
    """A numeric field: document i has `lengths[i]` of the numbers in `flat`, and none if it has a problem.

    NaN, infinities and empty lists are passed on for the space to judge. `flat` may be read-only.
    """

    flat: NDArray[np.float64]
    lengths: NDArray[np.int64]
    problems: dict[int, str]

    @staticmethod
    def of(array: NDArray[Any]) -> "Numbers":
        """From one number, or one row of them, for each document."""
        width = array.shape[1] if array.ndim > 1 else 1
        return Numbers(array.astype(np.float64, copy=False).ravel(), np.full(len(array), width, np.int64), {})

    def take(self, positions: Positions) -> "Numbers":
        chosen = np.asarray(positions, np.int64)
        lengths = self.lengths[chosen]
        filled, width = self.lengths > 0, self.lengths.max(initial=1)
        if len(self.flat) == width * filled.sum():
            flat = self.flat.reshape(-1, width)[(np.cumsum(filled) - 1)[chosen[lengths > 0]]].ravel()
        else:
            shifts = np.cumsum(self.lengths)[chosen] - np.cumsum(lengths)
            flat = self.flat[np.repeat(shifts, lengths) + np.arange(lengths.sum())]
        places = np.flatnonzero(np.isin(chosen, list(self.problems))).tolist() if self.problems else []
        return Numbers(flat, lengths, {place: self.problems[chosen[place]] for place in places})

    @staticmethod
    def join(parts: Sequence["Numbers"]) -> "Numbers":
        problems: dict[int, str] = {}
        start = 0
        for part in parts:
            problems.update((start + place, reason) for place, reason in part.problems.items())
            start += len(part.lengths)
        flats, lengths = [part.flat for part in parts], [part.lengths for part in parts]
        return Numbers(np.concatenate(flats), np.concatenate(lengths), problems)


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

    def paths(self) -> dict[str, int]:
        """Each leaf's path, in the fullest document's order, and how many documents have a value there."""
        rows = self.rows()
        leaves: Sequence[Collection[str]] = rows
        cells = set(map(type, chain.from_iterable(map(dict.values, rows))))
        # The keys of flat documents with no nulls are their paths already.
        if not cells <= {str, int, float, list} or set(map(type, chain.from_iterable(rows))) != {str}:
            leaves = [list(_leaves(row)) for row in rows]
        fullest: Collection[str] = max(leaves, key=len, default=())
        return {**dict.fromkeys(fullest, 0), **Counter(chain.from_iterable(leaves))}

    def sent(self, path: str) -> list[Any]:
        """The field as its format decoded it, and None where it is missing."""
        if "." in path:
            return list(map(follow, self._rows, repeat(path)))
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

    def paths(self) -> dict[str, int]:
        paths: Counter[str] = Counter()
        for key, column in self.columns.items():
            if isinstance(column, np.ndarray):
                paths[key] += len(column)
            elif dict in set(map(type, column)):
                paths.update(path for cell in column for path in _leaves({key: cell}))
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
    taken = [name for name in (settings.id, settings.time, settings.group_by, *settings.ignore) if name]
    return [path for path in paths if not any(f"{path}.".startswith(f"{name}.") for name in taken)]


def pick(items: Any, positions: Positions) -> list[Any]:
    return list(
        map(items.__getitem__, positions.tolist() if isinstance(positions, np.ndarray) else positions)
    )


def follow(row: Any, path: str) -> Any:
    """The value at a dotted path. A key may itself hold dots."""
    if not isinstance(row, dict):
        return None
    if path in row:
        return row[path]
    dot = path.find(".")
    while dot >= 0:
        if (found := follow(row.get(path[:dot]), path[dot + 1 :])) is not None:
            return found
        dot = path.find(".", dot + 1)
    return None


def _column_at(columns: Mapping[str, Any], path: str, count: int) -> Any:
    """`follow` for documents that are held as a column for each top-level key."""
    if path in columns:
        return columns[path]
    parents = [key for key in columns if path.startswith(f"{key}.")]
    rows = zip(*(columns[key] for key in parents), strict=True)
    return [follow(dict(zip(parents, row, strict=True)), path) for row in rows] or [None] * count


def plain(value: Any) -> Any:
    """NaN and infinities become None; bytes become hex; dates and integers past 64 bits become text."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, msgspec.msgpack.Ext):
        return bytes(value.data).hex()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def numbers_of(values: list[Any], path: str) -> Numbers:
    """See `Documents.numbers`."""
    if (numbers := _all_at_once(values)) is not None:
        return numbers
    # A few odd values must not slow the others down.
    usual = Counter(map(type, values[:: 1 + len(values) // 16])).most_common(1)[0][0]
    alike = _NUMBER_TYPES if usual in _NUMBER_TYPES else {usual}
    odd = ~np.fromiter(map(alike.__contains__, map(type, values)), np.bool_, len(values))
    if not odd.any() or (numbers := _all_at_once(list(compress(values, (~odd).tolist())))) is None:
        return _one_by_one(values, path)
    joined = Numbers.join([numbers, _one_by_one(pick(values, np.flatnonzero(odd)), path)])
    return joined.take(np.where(odd, len(numbers.lengths) + np.cumsum(odd), np.cumsum(~odd)) - 1)


def widened(packed: bytes) -> NDArray[np.float64]:
    """Little-endian float32 bytes as float64."""
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.frombuffer(packed, "<f4").astype(np.float64)


def sort_of(value: Any) -> str:
    """How a reason names a value. Reasons are counted and kept, so they never quote a record."""
    return _SORTS.get(type(value), f"a value of type {type(value).__name__}")


def _named(value: Any, fields: Sequence[str]) -> Row:
    if len(fields) > 1 and isinstance(value, list | tuple | np.ndarray) and len(value) == len(fields):
        return dict(zip(fields, value, strict=True))
    return {fields[0]: value}


def _leaves(row: Row, prefix: str = "") -> Iterator[str]:
    for key, value in row.items():
        if value is None or not isinstance(key, str):
            continue
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key


def _all_at_once(values: list[Any]) -> Numbers | None:
    types = set(map(type, values))
    try:
        if types == {str} and "_" not in "".join(values):
            values, types = list(map(float, values)), {float}
        if types <= _NUMBER_TYPES:
            return Numbers(_floats(values), np.ones(len(values), np.int64), {})
        if types == {list} and set(map(type, items := list(chain.from_iterable(values)))) <= _NUMBER_TYPES:
            return Numbers(_floats(items), _lengths(values), {})
        if types == {bytes} and not ((sizes := _lengths(values)) % 4).any():
            return Numbers(widened(b"".join(values)), sizes // 4, {})
    except (ValueError, struct.error):
        pass
    return None


def _one_by_one(values: list[Any], path: str) -> Numbers:
    rows, problems = [], {}
    for position, value in enumerate(values):
        try:
            rows.append(_row_of_floats(value))
        except ValueError as error:
            problems[position] = f"{path} {error}"
            rows.append(b"")
    return Numbers(np.frombuffer(b"".join(rows), np.float64), _lengths(rows) // 8, problems)


def _lengths(values: Sequence[Any]) -> NDArray[np.int64]:
    return np.fromiter(map(len, values), np.int64, len(values))


def _floats(items: Sequence[float]) -> NDArray[np.float64]:
    # Four times as quick as `np.array` on a list.
    return np.frombuffer(struct.Struct(f"{len(items)}d").pack(*items), np.float64)


def _row_of_floats(value: Any) -> bytes:
    if value is None:
        raise ValueError("is missing")
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "fiu":
        return value.astype(np.float64).tobytes()
    if isinstance(value, bytes):
        if len(value) % 4:
            raise ValueError("has bytes that are not a whole number of float32 values")
        return widened(value).tobytes()
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = value[1:-1].split("," if "," in value else None)
    items = value if isinstance(value, list | tuple) else [value]
    if set(map(type, items)) != {float}:
        items = list(map(_float, items))
    return struct.pack(f"{len(items)}d", *items)


def _float(item: Any) -> float:
    # `float` also takes True, bytes and "1_000", none of which a sender means as a number.
    if not isinstance(item, bool | np.bool_ | bytes | np.ndarray) and not (
        isinstance(item, str) and "_" in item
    ):
        try:
            return float(item)
        except OverflowError:
            raise ValueError("has a number too large for float64") from None
        except (TypeError, ValueError):
            pass
    raise ValueError(f"is not numeric: it holds {sort_of(item)}")
