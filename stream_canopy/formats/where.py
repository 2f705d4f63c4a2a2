"""`input.where`: which records are wanted."""

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from stream_canopy.errors import SettingsError
from stream_canopy.spaces.base import Flags
from stream_canopy.spaces.cells import plain
from stream_canopy.spaces.documents import Documents

Test = Callable[[Any], bool]

_ORDERS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_SPELLINGS = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte", "!=": "not", "ne": "not", "eq": "in"}


class Where:
    """A record must meet every condition. Text that spells a number or a boolean counts as one, as in CSV."""

    def __init__(self, conditions: dict[str, Any]) -> None:
        self.tests = _tests(conditions, ())

    def keeps(self, documents: Documents) -> Flags:
        kept = np.ones(len(documents), np.bool_)
        for path, test in self.tests:
            column = documents.column(path)
            # Few values are distinct, but lists and objects cannot be remembered.
            judge = test if {list, dict} & set(map(type, column)) else lru_cache(None, typed=True)(test)
            kept &= np.fromiter(map(judge, column), np.bool_, len(documents))
        return kept


def _tests(conditions: dict[str, Any], parents: tuple[str, ...]) -> list[tuple[str, Test]]:
    """A mapping holds operators, or nested fields, which is what `--set input.where.a.b=1` gives."""
    tests = []
    path = ".".join(parents)
    for key, wanted in conditions.items():
        name = _SPELLINGS.get(key, key) if parents else None
        if name in _ORDERS:
            tests.append((path, _ordered(_ORDERS[name], plain(wanted), f"{path}.{key}")))
        elif name in ("in", "not"):
            tests.append((path, _among(wanted, path, expected=name == "in")))
        elif isinstance(wanted, dict) and wanted:
            tests.extend(_tests(wanted, (*parents, str(key))))
        else:
            field = ".".join((*parents, str(key)))
            tests.append((field, _among(wanted, field, expected=True)))
    return tests


def _among(wanted: Any, path: str, *, expected: bool) -> Test:
    choices = plain(wanted if isinstance(wanted, list) else [wanted])
    if any(isinstance(choice, list | dict) for choice in choices):
        raise SettingsError(f"input.where.{path}: expected a value or a list of values")
    texts = {choice for choice in choices if isinstance(choice, str)}
    others = {_meaning(choice) for choice in choices if not isinstance(choice, str)}
    meanings = set(map(_meaning, choices))

    def holds(value: Any) -> bool:
        if isinstance(value, str):
            return value in texts or (bool(others) and _meaning(value) in others)
        if isinstance(value, list):
            return any(map(holds, value))
        return not isinstance(value, dict) and _meaning(value) in meanings

    return holds if expected else lambda value: not holds(value)


def _ordered(compare: Callable[[Any, Any], bool], bound: Any, name: str) -> Test:
    if isinstance(bound, bool) or not isinstance(bound, str | int | float):
        raise SettingsError(f"input.where.{name}: expected a number or text to compare with")
    limit = _meaning(bound)
    if isinstance(limit, str):
        return lambda value: isinstance(value, str) and compare(value, bound)
    return lambda value: isinstance(number := _meaning(value), int | float) and compare(number, limit)


def _meaning(value: Any) -> Any:
    """The same for 7, 7.0 and "7", and for True and "TRUE"; never the same for True and 1."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    try:
        return int(value) if value.isdecimal() else float(value)
    except ValueError:
        return value.lower()
