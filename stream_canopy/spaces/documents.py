"""Decoded messages or file rows, seen column by column."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_canopy.config import InputSettings


class Numbers(NamedTuple):
    """A numeric field: document i has `lengths[i]` of the numbers in `flat`, and none if it has a problem."""

    flat: NDArray[np.float64]
    lengths: NDArray[np.int64]
    problems: dict[int, str]


class Documents:
    """Dictionaries, read by dotted path. Formats that hold columns already override the readers."""

    def __init__(self, rows: Sequence[dict[str, Any]]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, positions: Sequence[int]) -> "Documents":
        return Documents([self._rows[position] for position in positions])

    def paths(self) -> dict[str, int]:
        """Each leaf's path, in the order first seen, and how many documents have it."""
        return Counter(path for row in self._rows for path in _leaves(row))

    def column(self, path: str) -> list[Any]:
        """The field as sent, and None where it is missing."""
        return [_follow(row, path) for row in self._rows]

    def numbers(self, path: str) -> Numbers:
        """The field as numbers: one, a list of them, or little-endian float32 bytes."""
        rows, problems = [], {}
        for position, value in enumerate(self.column(path)):
            try:
                rows.append(_as_numbers(value))
            except (TypeError, ValueError, OverflowError):
                problems[position] = f"{path} is {'missing' if value is None else 'not numeric'}"
                rows.append(np.empty(0))
        return Numbers(
            np.concatenate([np.empty(0), *rows]), np.array(list(map(len, rows)), np.int64), problems
        )


def feature_paths(settings: InputSettings, documents: Documents, main: str | None) -> list[str]:
    """`input.fields`; for `auto`, the kind's `main` field if there is one, else all that have no other job."""
    if settings.fields != "auto":
        return list(settings.fields)
    paths = documents.paths()
    if main is not None and main in paths:
        return [main]
    taken = [name for name in (settings.id, settings.time, settings.group_by, *settings.ignore) if name]
    return [path for path in paths if not any(f"{path}.".startswith(f"{name}.") for name in taken)]


def _leaves(row: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"


def _follow(row: Any, path: str) -> Any:
    if not isinstance(row, dict):
        return None
    if path in row:
        return row[path]
    head, dot, rest = path.partition(".")
    return _follow(row.get(head), rest) if dot else None


def _as_numbers(value: Any) -> NDArray[np.float64]:
    if isinstance(value, bytes):
        return np.frombuffer(value, "<f4").astype(np.float64)
    return np.array([float(item) for item in (value if isinstance(value, list) else [value])])
