"""Files to records, a piece at a time: the one reader behind `feed`, `cluster` and `tune`."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_canopy.config import Settings
from stream_canopy.errors import InputError
from stream_canopy.formats.decoded import Decoded
from stream_canopy.formats.files import arrays
from stream_canopy.formats.files.dialect import looks_like_table
from stream_canopy.formats.files.lines import looks_like_json, read_lines
from stream_canopy.formats.files.names import Names
from stream_canopy.formats.files.source import FileOptions, Piece, Source
from stream_canopy.formats.files.tables import read_table
from stream_canopy.formats.payloads import is_numeric
from stream_canopy.formats.records import Arrivals, RecordReader, name_of

__all__ = ["Chunk", "FileOptions", "file_name", "read_file"]

_BY_FIRST_BYTES = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"PAR1\x15": "parquet"}
_BY_SUFFIX = {
    **{f".{name}": name for name in ("csv", "tsv", "jsonl", "parquet", "npy", "npz")},
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
_NOT_READ = {
    b"BZh91": "compressed with bzip2; pipe it in from `bzcat`, with - as the file",
    b"\xfd7zXZ": "compressed with xz; pipe it in from `xzcat`, with - as the file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it in from `zstdcat`, with - as the file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"Obj\x01": "an Avro container; convert it to JSON Lines or Parquet",
    b"ARROW1": "an Arrow or Feather file; save it as Parquet",
}
_SPREADSHEET_DAYS = (32_874, 54_789)  # the years 1990 to 2049
_BINARY_READERS = {"npy": arrays.read_npy, "npz": arrays.read_npz, "parquet": arrays.read_parquet}


@dataclass(slots=True, kw_only=True)
class Chunk(Decoded):
    """Consecutive rows of a file. Positions count from the first of them; blank lines are not rows."""

    piece: Piece
    names: list[str]  # the id of each of the piece's arrivals, the filtered and the rejected too
    unit: str  # what `piece.lines` counts: "line" or "row"
    notes: list[str]  # what was assumed about the file since the last chunk
    done: float  # the share of the file read so far; 0 for a pipe


def read_file(path: str | Path, settings: Settings, options: FileOptions | None = None) -> Iterator[Chunk]:
    """`-` is standard input. Raises InputError if the file as a whole cannot be read, or has no rows."""
    try:
        with ExitStack() as cleanup:
            yield from _chunks(Source(path, options or FileOptions(), cleanup), settings)
    except (InputError, OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{file_name(path)}: {getattr(error, 'strerror', None) or error}") from None


def file_name(path: str | Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _chunks(source: Source, settings: Settings) -> Iterator[Chunk]:
    records, ids, latest = RecordReader(settings.input), _RowIds(settings), 0.0
    unit, pieces = _pieces(source, settings)
    for piece in pieces:
        if not len(piece.lines):
            continue
        names = ids.complete(piece)
        decoded = records.read(piece.arrivals, names, np.zeros(len(names)))
        if settings.input.time and len(decoded):
            so_far = np.maximum(latest, np.maximum.accumulate(decoded.times))
            if not latest and _SPREADSHEET_DAYS[0] < so_far[0] <= so_far[-1] < _SPREADSHEET_DAYS[1]:
                source.notes.append(f"{settings.input.time} is read as seconds, not as a spreadsheet's days")
            # A row with no time takes the latest before it.
            decoded.times, latest = np.where(decoded.times > 0, decoded.times, so_far), so_far[-1]
        notes, source.notes = source.notes, []
        yield Chunk(
            *(getattr(decoded, field.name) for field in fields(decoded)),
            piece=piece,
            names=decoded.ids if len(decoded) == len(names) else list(map(name_of, names)),
            unit=unit,
            notes=notes,
            done=source.done,
        )
    if not ids.rows:
        raise InputError("there are no rows")


def _pieces(source: Source, settings: Settings) -> tuple[str, Iterator[Piece]]:
    head = source.head()
    marked = next((name for start, name in _BY_FIRST_BYTES.items() if head.startswith(start)), None)
    format = source.options.format or marked or _BY_SUFFIX.get(source.suffix)
    for start, what in _NOT_READ.items():
        if head.startswith(start) and not source.options.format:
            raise InputError(f"it is {what}")
    if format in _BINARY_READERS:
        return "row", _BINARY_READERS[format](source, settings)
    blocks = source.blocks()
    first = next(blocks)
    blocks = chain([first], blocks)
    format = format or _guess_format(first.text, source.suffix, settings)
    if format == "jsonl":
        return "line", read_lines(source, blocks, settings, "json")
    if format == "lines":
        bare = replace(settings, input=replace(settings.input, envelope=None))
        return "line", read_lines(source, blocks, bare, "text")
    return "line", read_table(
        source, blocks, settings, "\t" if format == "tsv" and "\t" in first.text else None
    )


def _guess_format(text: str, suffix: str, settings: Settings) -> str:
    if looks_like_json(text):
        return "jsonl"
    if is_numeric(settings) and suffix != ".log":
        return "csv"
    return "csv" if suffix != ".log" and looks_like_table(text, Names(settings)) else "lines"


class _RowIds:
    """The id field, else the row's number from 0."""

    def __init__(self, settings: Settings) -> None:
        self._path = settings.input.id
        self._prefix = None if settings.input.mode == "upsert" else ""
        self.rows = 0

    def complete(self, piece: Piece) -> list[Any]:
        arrivals, first = piece.arrivals, self.rows
        self.rows += len(piece.lines)
        named = arrivals.documents.column(self._path)
        if None not in named:
            return named
        if self._prefix is None:
            self._prefix = _fingerprint(arrivals, named.index(None))
        numbers: list[Any] = [f"{self._prefix}{row}" for row in (first + arrivals.rows).tolist()]
        for place in np.flatnonzero(arrivals.deletions()).tolist():
            numbers[place] = ValueError(f"a deletion needs {self._path} (input.id)")
        if named.count(None) == len(named):
            return numbers
        return [number if name is None else name for name, number in zip(named, numbers, strict=True)]


def _fingerprint(arrivals: Arrivals, place: int) -> str:
    """Where a repeated id replaces a record, row 7 of one file must not replace row 7 of another."""
    row = arrivals.documents.take([place])
    cells = sorted(name_of(value) or str(value) for path in row.paths() for value in row.column(path))
    return f"{zlib.crc32(' '.join(cells).encode()):08x}:"
