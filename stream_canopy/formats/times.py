"""`input.time` as seconds since 1970."""

import re
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import sub
from typing import Any

import numpy as np

from stream_canopy.spaces.base import Floats

# 1e11 is the year 5138 in seconds and 1973 in milliseconds, so a number's size tells its unit.
_UNIT_STARTS = np.array([1e11, 1e14, 1e17])
_UNITS = np.array([1, 1e3, 1e6, 1e9])
_LARGEST = 1e20
_NUMBER = re.compile(r"\d+(\.\d*)?([eE]\+?\d+)?")
_NO_TIME = -1.0
_EPOCH = datetime.fromtimestamp(0, UTC)


def read_times(values: list[Any], fallback: Floats, path: str) -> tuple[Floats, dict[int, str]]:
    """Each value's time, or its fallback where it is missing; and the reasons for those that are no time."""
    numeric = set(map(type, values)) <= {int, float}
    written = np.array(values if numeric else _zoned(values) or list(map(_number, values)), np.float64)
    problems = dict.fromkeys(
        np.flatnonzero((written < 0) | (written >= _LARGEST)).tolist(),
        f"{path} (input.time) is neither ISO 8601, such as 2026-01-31T08:00:00Z, nor seconds, "
        "milliseconds or microseconds since 1970",
    )
    seconds = written / _UNITS[np.searchsorted(_UNIT_STARTS, written, side="right")]
    return np.where(np.isnan(written), fallback, seconds), problems


def _zoned(values: list[Any]) -> list[float] | None:
    """The usual stamps at C speed; None unless all are ISO 8601 with an offset, and before the year 5138."""
    try:
        moments = map(datetime.fromisoformat, values)
        seconds = list(map(timedelta.total_seconds, map(sub, moments, repeat(_EPOCH))))
    except (TypeError, ValueError):
        return None
    return seconds if max(seconds) < _UNIT_STARTS[0] else None


def _number(value: Any) -> float:
    if value is None:
        return np.nan
    if type(value) in (int, float):
        return float(value)
    if not isinstance(value, str):
        return _NO_TIME
    if _NUMBER.fullmatch(value):
        return float(value)
    try:
        moment = datetime.fromisoformat(value.strip().upper().removesuffix(" UTC"))
    except ValueError:
        return _NO_TIME
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return seconds if seconds < _UNIT_STARTS[0] else seconds * _UNITS[1]
