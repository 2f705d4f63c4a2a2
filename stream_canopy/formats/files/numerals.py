"""Numbers as people and spreadsheets write them in cells."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_canopy.formats.parsing import attempt_each

_GROUPING = "\u00a0\u202f\u2009'\u2019"


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+|\d+"
    return re.compile(rf"[-+\u2212]?(?:{whole}|(?=[{decimal}]\d))(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?")


_NUMBER = {".": _pattern(".", f",{_GROUPING}"), ",": _pattern(",", f". {_GROUPING}")}
_TO_PLAIN = {
    ".": str.maketrans("\u2212", "-", f",{_GROUPING}"),
    ",": str.maketrans("\u2212,", "-.", f". {_GROUPING}"),
}
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)}  # signs, marks and digits
_ACCOUNTANTS_MINUS = re.compile(r"\((\d.*)\)|(\d.*)-")
_BRACKETS = ("[]", "()", "{}")
_VOTES = 2000
_decode_list = msgspec.json.Decoder(list[float]).decode


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell.strip()) for pattern in _NUMBER.values())


def find_mark(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """The decimal mark that most of the cells show, and a cell such as 1,234 that reads either way."""
    votes, doubtful = dict.fromkeys(_NUMBER, 0), None
    for cell in islice((cell for cell in cells if "," in cell or "." in cell), _VOTES):
        marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
        if len(marks) == 1:
            votes[marks[0]] += 1
        elif marks and (doubtful is None or "," in cell):
            doubtful = cell
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None, doubtful


def respell(cell: str, mark: str) -> str:
    """A number with a point and no grouping; anything else as it is."""
    return cell.translate(_TO_PLAIN[mark]) if _NUMBER[mark].fullmatch(cell) else cell


def parse_column(cells: list[str], mark: str, *, lists: bool) -> list[Any] | NDArray[np.float64]:
    """Each cell as a number, a list of them, None if empty, or else as it is, for the space to refuse.

    With `lists`, 1,234 is two numbers.
    """
    if cells and cells[0].startswith("["):
        values, errors = attempt_each(_decode_list, cells)
    elif mark == "." and "_" not in "".join(cells):
        values, errors = attempt_each(float, cells[:8])
        if not errors:
            values, errors = attempt_each(float, cells)
    else:
        values, errors = [], {}
    if len(values) < len(cells):
        parsed = {cell: _parse(cell, mark, lists) for cell in set(cells)}
        values, errors = list(map(parsed.__getitem__, cells)), {}
    for position in errors:
        values[position] = _parse(cells[position], mark, lists)
    return np.array(values) if set(map(type, values)) == {float} else values


def _parse(cell: str, mark: str, lists: bool) -> Any:
    if not cell:
        return None
    cell = cell.translate(_FULL_WIDTH)
    if (
        not lists
        and (owed := _ACCOUNTANTS_MINUS.fullmatch(cell))
        and _NUMBER[mark].fullmatch(owed[1] or owed[2])
    ):
        cell = f"-{owed[1] or owed[2]}"
    if not (lists and mark == ".") and (number := _number(cell, mark)) is not None:
        return number
    bracketed = cell[0] + cell[-1] in _BRACKETS
    inner = cell[1:-1] if bracketed else cell
    separator = next((separator for separator in ";|" if separator in inner), None)
    if separator is None and "," in inner and (mark == "." or cell[0] == "["):
        separator, mark = ",", "."
    items = [_number(item.strip(), mark) for item in inner.split(separator)]
    if None in items:
        return cell
    return items if bracketed or len(items) > 1 else items[0]


def _number(cell: str, mark: str) -> float | None:
    try:
        return None if "_" in cell else float(respell(cell, mark))
    except ValueError:
        return None
