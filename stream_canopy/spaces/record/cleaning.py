"""One spelling for each way of typing a value. Every function takes a whole column; "" stands for missing.

Stored canopies were found on these spellings, so what a value gives must never change.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from stream_canopy.spaces.record.measures import read_date
from stream_canopy.spaces.tokens.tokenizer import fold

# How exports write "no value". Case matters: Na, Nan and Null are names.
_PLACEHOLDERS: dict[str | None, str] = dict.fromkeys(
    [
        *(None, "-", "--", "?", "\\N", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT"),
        *("null", "NULL", "None", "unknown", "Unknown", "UNKNOWN"),
    ],
    "",
)
_ZERO_FRACTION = re.compile(r"\n(-?\d+)\.0+(?=\n)")
_LEADING_ZEROS = re.compile(r"\n0+(?=\d)")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d|\d{8}|")
# Letters that Unicode does not split into a base and an accent, but that people type as the base.
_PLAIN_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}


class _Simplified(dict[int, str | None]):
    """A table for `str.translate` that is filled as characters are met."""

    def __missing__(self, code: int) -> str | None:
        character = chr(code)
        category = unicodedata.category(character)
        if character in "'’`" or category == "Cf" or 0x300 <= code < 0x370:
            simple = None
        elif category == "Nd":
            simple = str(unicodedata.digit(character))
        elif category[0] in "LMN" or category in ("So", "Cn") or character == "\n":
            accented = code < 0x530 or 0x1E00 <= code < 0x2000  # Latin, Greek and Cyrillic
            base = unicodedata.normalize("NFD", character)[0] if accented else character
            simple = _PLAIN_LETTERS.get(base, base)
        else:
            simple = " "
        self[code] = simple
        return simple


_simplified = _Simplified()


def written(cells: Sequence[Any]) -> list[str]:
    """Each cell as it would be typed, so that 60614, 60614.0 and "60614" agree."""
    if not set(map(type, cells)) <= {str, type(None)}:
        cells = list(map(_spelt, cells))
    stripped = [cell.strip() if cell else "" for cell in cells]
    return list(map(_PLACEHOLDERS.get, stripped, stripped))


def labels(texts: Sequence[str]) -> list[str]:
    """Only case and spacing go, since A+ is not A-."""
    return [" ".join(line.split()).rstrip(".") for line in _lines(_unpadded(_folded(texts)))]


def words(texts: Sequence[str]) -> list[str]:
    """Case, accents and punctuation go."""
    column = _folded(texts).translate(_simplified)
    while "  " in column:
        column = column.replace("  ", " ")
    return _lines(_unpadded(column.replace(" \n", "\n").replace("\n ", "\n")))


def codes(texts: Sequence[str]) -> list[str]:
    """One word each, so that a phone number is the same however its digits are grouped."""
    return _lines(_unpadded(_folded(texts).translate(_simplified).replace(" ", "")))


def days(texts: Sequence[str], day_first: bool) -> list[str]:
    """YYYYMMDD. What is no date, often through a typo, is kept as a code."""
    dates = (None if _ISO_DAY.fullmatch(text) else read_date(text, day_first, whole=True) for text in texts)
    return codes([date.date().isoformat() if date else text for date, text in zip(dates, texts, strict=True)])


def is_mostly_digits(code: str) -> bool:
    return sum(map(str.isdigit, code)) > 0.7 * len(code)


def _spelt(cell: Any) -> str:
    if isinstance(cell, dict):
        cell = [cell[key] for key in sorted(cell)]
    if isinstance(cell, list):
        return " ".join(filter(None, written(cell)))
    return "" if cell is None else str(cell)


def _folded(texts: Sequence[str]) -> str:
    """The column as one string with a line break around each value, so that each step is one call."""
    column = "\n".join(["", *texts, ""])
    if column.count("\n") != len(texts) + 1:
        column = "\n".join(["", *(text.replace("\n", " ") for text in texts), ""])
    column = column.lower() if column.isascii() else "\n".join(map(fold, column.split("\n")))
    return _ZERO_FRACTION.sub(r"\n\1", column) if ".0" in column else column


def _unpadded(column: str) -> str:
    """A number that went through a spreadsheet has lost its leading zeros."""
    return _LEADING_ZEROS.sub("\n", column)


def _lines(column: str) -> list[str]:
    return column.split("\n")[1:-1]
