"""CSV and its relatives.

A block of plain numbers goes to Arrow's parser. Any other goes to the `csv` module, which knows its line
numbers and can go on after a broken quote.
"""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from stream_canopy.config import Settings
from stream_canopy.errors import InputError
from stream_canopy.formats.files import dialect, numerals
from stream_canopy.formats.files.arrays import arrow_numbers
from stream_canopy.formats.files.names import Names
from stream_canopy.formats.files.source import TOO_LONG, Block, Piece, Source, is_text, not_text
from stream_canopy.formats.limits import MESSAGE_BYTES
from stream_canopy.formats.payloads import is_numeric
from stream_canopy.formats.records import Arrivals
from stream_canopy.spaces.cells import pick
from stream_canopy.spaces.documents import Columns

_ARROW_FROM = 200_000  # characters; a smaller block is read before Arrow has loaded
_TOTALS = ("total", "totals", "grand total", "sum")

csv.field_size_limit(max(csv.field_size_limit(), MESSAGE_BYTES))


def read_table(
    source: Source, blocks: Iterator[Block], settings: Settings, separator: str | None
) -> Iterator[Piece]:
    names = Names(settings)
    for block in blocks:
        if found := dialect.sniff(block.text, names, numeric=is_numeric(settings), separator=separator):
            break
    else:
        return
    if not is_text(header := "".join(found.header or ())) or "\0" in header:
        raise InputError(f"the header is {not_text(source.options)}")
    line = block.line + found.skipped
    if found.title:
        start = f"the header ends on line {line - 1}" if found.header else f"the rows begin on line {line}"
        source.notes.append(f"{start}; what stands above was passed over")
    if found.header is None:
        source.notes.append("there is no header, so the columns are column1, column2 and so on")
    elif all(map(numerals.is_number, found.header)):
        source.notes.append(f"line {line - 1} counts up from 0, so it was taken for the header")
    table = _Table(source, found, names, settings)
    first = Block(line, block.text.split("\n", found.skipped)[-1], block.last)
    yield from map(table.read, chain([first], blocks))


class _Table:
    def __init__(self, source: Source, found: dialect.Dialect, names: Names, settings: Settings) -> None:
        self._options, self._separator = source.options, found.separator
        self._header = found.header or [f"column{number + 1}" for number in range(found.width)]
        self._names = names.resolve(self._header)
        self._features = names.features(self._names)
        self._numeric = is_numeric(settings)
        self._id = settings.input.id
        self._mark = source.options.decimal  # None until a cell shows it
        self._open: list[str] = []  # the lines of a row whose quote has not closed yet

    def read(self, block: Block) -> Piece:
        if (columns := self._plain_numbers(block)) is not None:
            count = len(next(iter(columns.values())))
            lines = np.arange(block.line, block.line + count)
            arrivals = Arrivals(np.arange(count), Columns(columns, count))
        else:
            arrivals, lines = self._any_rows(block)
        return Piece(self._without_totals(arrivals) if block.last else arrivals, lines)

    def _plain_numbers(self, block: Block) -> dict[str, Any] | None:
        """The columns, if each line of the block is a row and its numbers need no care."""
        text, mark = block.text, self._mark or (None if self._separator == ";" else ".")
        if not self._numeric or len(text) < _ARROW_FROM or self._open or mark in (None, self._separator):
            return None
        if '"' in text or not is_text(text) or len(text) > MESSAGE_BYTES:
            return None
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        cells = text[: text.index("\n")].split(self._separator)
        numbers = {name for name, cell in zip(self._names, cells, strict=False) if numerals.is_number(cell)}
        if not (floats := numbers.intersection(self._features)):
            return None
        keys = [str(place) for place in range(len(self._names))]
        types = [pa.float64() if name in floats else pa.string() for name in self._names]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data := text.encode()),
                arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=keys),
                arrow_csv.ParseOptions(delimiter=self._separator, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    column_types=dict(zip(keys, types, strict=True)), null_values=[], decimal_point=mark
                ),
            )
        except pa.ArrowInvalid:
            return None
        named = {
            name: column.chunk(0) for name, column in zip(self._names, table.columns, strict=True) if name
        }
        columns = {name: arrow_numbers(column) for name, column in named.items() if name in floats}
        if not self._mark and any((column != np.floor(column)).any() for column in columns.values()):
            self._mark = mark
        texts = {name: column.to_pylist() for name, column in named.items() if name not in floats}
        columns |= self._typed(texts, range(block.line, block.line + len(table)))
        return {name: columns[name] for name in named}

    def _any_rows(self, block: Block) -> tuple[Arrivals, Any]:
        lines: list[int] = []
        rows, rejected = [], {}
        width, all_text = len(self._names), is_text(block.text) and not self._open
        for line, cells in self._split(block):
            if cells is None:
                rejected[len(lines)] = TOO_LONG
            elif not (cells and cells[0].strip()) and not any(map(str.strip, cells)):
                continue
            elif not all_text and not is_text("".join(cells)):
                rejected[len(lines)] = f"the row is {not_text(self._options)}"
            elif len(cells) == width:
                rows.append(cells)
            elif not any(map(str.strip, cells[width:] or self._header[len(cells) :])):
                rows.append((cells + [""] * width)[:width])  # only a separator too many or too few at the end
            else:
                rejected[len(lines)] = f"expected {width} cells, found {len(cells)}"
            lines.append(line)
        positions = np.delete(np.arange(len(lines)), list(rejected))
        cells_by_name = zip(self._names, zip(*rows, strict=True), strict=False)
        columns = self._typed({name: cells for name, cells in cells_by_name if name}, pick(lines, positions))
        return Arrivals(positions, Columns(columns, len(rows)), None, rejected), np.array(lines, np.int64)

    def _split(self, block: Block) -> Iterator[tuple[int, list[str] | None]]:
        """Each row's line and cells; no cells if it is too long."""
        first_line = block.line - len(self._open)
        lines = [*self._open, *(f"{line}\n" for line in block.text.split("\n")[:-1])]
        self._open, done = [], 0
        while done < len(lines):
            start = done
            parser = dialect.reader(
                map(lines.__getitem__, range(start, len(lines))), self._separator, strict=True
            )
            try:
                for cells in parser:
                    yield first_line + done, cells
                    done = start + parser.line_num
            except csv.Error as error:
                at_end = "unexpected end" in str(error)
                if at_end and not block.last and sum(map(len, lines[done:])) <= MESSAGE_BYTES:
                    self._open = lines[done:]
                    return
                # A stray quote. Each line that it ran over stands alone; the last may begin a real row.
                end = len(lines) if at_end else max(done + 1, start + parser.line_num - 1)
                for place in range(done, end):
                    alone = dialect.reader([lines[place]], self._separator, strict=False)
                    yield first_line + place, next(alone) if len(lines[place]) <= MESSAGE_BYTES else None
                done = end

    def _typed(self, written: dict[str, Iterable[str]], lines: Any) -> dict[str, Any]:
        cells = {name: list(map(str.strip, column)) for name, column in written.items()}
        features = [name for name in self._features if name in cells]
        if self._mark is None and (self._numeric or self._separator == ";"):
            self._settle_mark(
                {name: cells[name] for name in features if name != "vector" or self._separator == ";"}, lines
            )
        columns: dict[str, Any] = {}
        for name, column in cells.items():
            if name in features and self._numeric:
                columns[name] = numerals.parse_column(column, self._mark or ".", lists=name == "vector")
                continue
            if name in features and self._mark == ",":
                column = [
                    cell if cell.isascii() and "," not in cell else numerals.respell(cell, ",")
                    for cell in column
                ]
            columns[name] = column if all(column) else [cell or None for cell in column]
        return columns

    def _settle_mark(self, columns: dict[str, list[str]], lines: Any) -> None:
        self._mark, doubtful = numerals.find_mark(chain.from_iterable(zip(*columns.values(), strict=True)))
        if self._numeric and not self._mark and doubtful and ("," in doubtful or self._separator == ";"):
            line = lines[min(column.index(doubtful) for column in columns.values() if doubtful in column)]
            raise InputError(
                f"line {line}: {doubtful} may be a fraction or a number of thousands; "
                "name the decimal mark with --decimal point or --decimal comma"
            )

    def _without_totals(self, arrivals: Arrivals) -> Arrivals:
        """A spreadsheet's last row often sums the others."""
        last = len(arrivals.rows) - 1
        if last > 0 and self._names[0] and (self._numeric or self._names[0] == self._id):
            label = arrivals.documents.take([last]).sent(self._names[0])[0]
            if str(label).casefold().rstrip(":") in _TOTALS:
                return arrivals.without({last: "the row holds totals, not a record"})
        return arrivals
