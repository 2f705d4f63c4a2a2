"""How a table is laid out: its separator, and where its header is."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from stream_canopy.formats.files.names import Names
from stream_canopy.formats.files.numerals import is_number

_SEPARATORS = "\t;,|"  # in order of precedence: a decimal comma fills every row of a semicolon file
_SAMPLE_LINES = 200
_TITLE_ROWS = 30
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)
_NAME = re.compile(r"([^\W\d][\w./#%()-]*( [\w./#%()-]+){0,2})?")


@dataclass(frozen=True)
class Dialect:
    separator: str  # a space stands for any run of blanks
    header: list[str] | None  # None for bare numbers
    width: int
    skipped: int  # the lines before the first row
    title: bool  # whether something above the header was passed over


class _Row(NamedTuple):
    cells: list[str]
    start: int  # the lines before it
    end: int
    after_blank: bool


def sniff(text: str, names: Names, *, numeric: bool, separator: str | None = None) -> Dialect | None:
    """None if there is nothing but blank lines."""
    lines = text.split("\n", _SAMPLE_LINES)[:-1]
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        separator, lines[0] = hint[1], ""
    separator = separator or _separator(lines, names, numeric)
    if not (rows := _rows(lines, separator)):
        return None
    row = _header_row(rows, names)
    if numeric and _is_data(row.cells, [other.cells for other in rows if other.start > row.start], names):
        above = rows[rows.index(row) - 1]
        if row is rows[0] or row.after_blank or above.cells[0].startswith("#"):
            return Dialect(separator, None, len(row.cells), row.start, row is not rows[0])
        row = above  # a header with too few names, as over one column of decimal commas
    return Dialect(separator, row.cells, len(row.cells), row.end, row is not rows[0])


def looks_like_table(text: str, names: Names) -> bool:
    """As against lines of a log or of prose, which may well have a comma each."""
    dialect = sniff(text, names, numeric=False)
    if dialect is None or dialect.header is None:
        return False
    if not dialect.title and names.known(dialect.header):
        return True
    rows = _rows(text.split("\n", _SAMPLE_LINES)[:-1], dialect.separator)
    even = sum(len(row.cells) == dialect.width for row in rows) > 0.9 * len(rows)
    return dialect.width > 1 and even and all(map(_NAME.fullmatch, dialect.header))


def reader(lines: Iterable[str], separator: str, *, strict: bool) -> Any:
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(lines: list[str], separator: str) -> list[_Row]:
    rows, start, blank = [], 0, False
    parser = reader(lines, separator, strict=False)
    try:
        for cells in parser:
            if filled := any(map(str.strip, cells)):
                rows.append(_Row(list(map(str.strip, cells)), start, parser.line_num, blank))
            start, blank = parser.line_num, not filled
    except csv.Error:  # a cell past the size limit, which is reported when its row is read
        pass
    return rows


def _separator(lines: list[str], names: Names, numeric: bool) -> str:
    def fit(separator: str) -> tuple[bool, int, float]:
        rows = _rows(lines, separator)
        if not rows:
            return False, 0, 0
        header = _header_row(rows, names)
        below = [row for row in rows if row.start >= header.start]
        share = sum(len(row.cells) == len(header.cells) for row in below) / len(rows)
        # Under a real header, however ragged the rows; but one stray separator in a lone column is no table.
        plausible = len(header.cells) > 1 and (header is rows[0] or share > 0.5)
        return plausible, names.known(header.cells), share

    first = _rows(lines, ",")[:1]
    if first and len(first[0].cells) == 1 and names.known(first[0].cells):
        return ","
    best = max(_SEPARATORS, key=fit)
    if fit(best)[0]:
        return best
    return " " if numeric and fit(" ")[2] > 0.5 else ","


def _header_row(rows: list[_Row], names: Names) -> _Row:
    """The first row that names most columns, unless a better one follows a blank row: titles end in one."""
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    used = {place for row in rows if len(row.cells) == width for place, cell in enumerate(row.cells) if cell}
    top = rows[:_TITLE_ROWS]

    def filled(row: _Row) -> int:
        return 1 + sum(map(bool, islice(row.cells, 1, None)))  # pandas leaves the first name out

    first = next(
        (row for row in top if 2 * filled(row) > len(used) and not row.cells[0].startswith("#")), top[0]
    )
    later = [row for row in top if row.start > first.start and row.after_blank]
    named = [row for row in later if len(row.cells) == width and not any(map(is_number, row.cells))]
    return max([first, *named], key=lambda row: (names.known(row.cells), filled(row)))


def _is_data(cells: list[str], below: list[list[str]], names: Names) -> bool:
    """Whether a first row is a record. Headers such as `0,1,2` and `country,2019,2020` hold numbers too."""
    numbers = [cell for cell in cells if is_number(cell)]
    if names.known(cells) or not numbers:
        return False
    start = int(numbers[0]) if numbers[0].isdecimal() and len(numbers[0]) < 9 else -1
    counting = len(numbers) > 1 and numbers == [str(start + step) for step in range(len(numbers))]
    if len(numbers) < len(cells):
        pairs = zip(cells, below[0] if below else (), strict=False)
        return not counting and not any(top[:1].isalpha() and is_number(cell) for top, cell in pairs)
    fractions = bool(below) and not any(cell.isdecimal() for row in below for cell in row)
    return not (counting and start == 0 and (fractions or len(numbers) >= 8))
