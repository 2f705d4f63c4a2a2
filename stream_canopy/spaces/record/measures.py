"""Numbers, dates and places: values that are near or far, rather than spelt alike."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from stream_canopy.spaces.base import Floats

LATITUDES, LONGITUDES = ("lat", "latitude"), ("lon", "lng", "long", "longitude")

_EARTH_RADIUS = 6_371_008.8  # metres
_LARGEST = 1e150  # squares of anything larger would overflow
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTH = re.compile(r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", re.IGNORECASE)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d))?(?:\.\d+)? ?([ap]m)?", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")
_AROUND_AMOUNT = " $€£¥₹%\N{NO-BREAK SPACE}"
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_DECIMAL_COMMA = re.compile(r"[+-]?(\d+|\d{1,3}(\.\d{3})+),\d+")


def read_number(text: str) -> float:
    """NaN if it is none. 1,234 is over a thousand; 1,23 and 1.234,5 have a decimal comma."""
    text = text.strip(_AROUND_AMOUNT)
    if "," in text:
        if _GROUPED.fullmatch(text):
            text = text.replace(",", "")
        elif _DECIMAL_COMMA.fullmatch(text):
            text = text.replace(".", "").replace(",", ".")
    try:
        number = float(text)
    except ValueError:
        return math.nan
    return number if abs(number) < _LARGEST and "_" not in text else math.nan


def read_date(text: str, day_first: bool, whole: bool = False) -> datetime | None:
    """A date in ISO form, in digits or with an English month. Times with no zone are UTC.

    Unless `whole`, a year or a month stands for its first day, and a long number counts from 1970.
    """
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        try:
            if not whole and abs(count := read_number(text)) >= 1e8:
                # Seconds, or thousandths or millionths of one: whichever comes before the year 5000.
                return _EPOCH + timedelta(
                    seconds=count / 1000 ** max(0, int(math.log10(abs(count)) - 8) // 3)
                )
            moment = _from_parts(text, day_first, whole)
        except (ValueError, OverflowError):
            return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _from_parts(text: str, day_first: bool, whole: bool) -> datetime:
    clock, named = _CLOCK.search(text), _MONTH.search(text)
    parts = _DIGITS.findall(text[: clock.start()] if clock else text)
    at = next((at for at, part in enumerate(parts) if len(part) == 4), None)
    if at is not None:
        year = int(parts.pop(at))
    elif len(parts) + bool(named) == 3 and len(parts[-1]) == 2:
        year = datetime.strptime(parts.pop(), "%y").year
    else:
        raise ValueError("no year")
    rest = list(map(int, parts))
    if named:
        rest.insert(0, _MONTHS.index(named[1].lower()) // 4 + 1)
    elif len(rest) == 2 and at != 0 and (rest[0] > 12 or (day_first and rest[1] <= 12)):
        rest.reverse()
    if len(rest) > 2 or (whole and len(rest) < 2):
        raise ValueError("not a year, a month and a day")
    month, day = [*rest, 1, 1][:2]
    if not clock:
        return datetime(year, month, day)
    hour = int(clock[1]) % 12 + 12 * (clock[4].lower() == "pm") if clock[4] else int(clock[1])
    return datetime(year, month, day, hour, int(clock[2]), int(clock[3] or 0))


def read_place(cell: Any) -> tuple[float, float]:
    """Latitude and longitude, from a pair, "lat, lon", an object that names them or a GeoJSON point."""
    if isinstance(cell, dict):
        named = {axis_of(key): value for key, value in cell.items()}
        point = cell.get("coordinates")
        cell = point[1::-1] if isinstance(point, list) else [named.get("lat"), named.get("lon")]
    elif isinstance(cell, str):
        cell = cell.strip("[]() ").replace(",", " ").split()
    if isinstance(cell, list) and len(cell) == 2:
        latitude, longitude = (read_number(str(part)) for part in cell)
        # 0, 0 is open sea, and what geocoders give when they fail.
        if abs(latitude) <= 90 and abs(longitude) <= 360 and (latitude or longitude):
            return latitude, longitude
    return math.nan, math.nan


def axis_of(name: str) -> str | None:
    """ "lat" or "lon", if the field's name ends in a word for one."""
    last = name_words(name)[-1]
    return "lat" if last in LATITUDES else "lon" if last in LONGITUDES else None


def name_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]


def numbers(texts: Sequence[str]) -> Floats:
    return np.fromiter(map(read_number, texts), np.float64, len(texts)).reshape(-1, 1)


def dates(texts: Sequence[str], day_first: bool) -> Floats:
    """Days since 1970."""
    moments = (read_date(text, day_first) if text else None for text in texts)
    seconds = [(moment - _EPOCH).total_seconds() if moment else math.nan for moment in moments]
    return np.array(seconds).reshape(-1, 1) / 86_400


def places(cells: Sequence[Any]) -> Floats:
    """Points in metres from the Earth's center, which know no date line and no poles."""
    latitude, longitude = np.radians(np.array(list(map(read_place, cells))).reshape(-1, 2)).T
    ring = np.cos(latitude)
    return _EARTH_RADIUS * np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], 1)


def gaps(points: Floats, left: Any, right: Any) -> Floats:
    return np.sqrt(((points[left] - points[right]) ** 2).sum(1))
