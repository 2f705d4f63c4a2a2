"""A file or standard input, gzipped or not, as bytes and as blocks of whole lines."""

import codecs
import gzip
import io
import os
import select
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from stream_canopy.errors import InputError
from stream_canopy.formats.limits import MESSAGE_BYTES
from stream_canopy.formats.records import Arrivals
from stream_canopy.spaces.base import Ints

BLOCK_BYTES = 1 << 20
TOO_LONG = f"the row is larger than the limit of {MESSAGE_BYTES >> 20} MiB"
_LONGEST_WAIT = 0.2  # seconds


@dataclass(frozen=True)
class FileOptions:
    """What the user says of a file. None leaves it to be worked out."""

    format: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    live: bool = False  # never wait long for a pipe to fill a block


class Block(NamedTuple):
    line: int  # of its first line, from 1
    text: str  # whole lines, each ending in "\n"; bytes that are not text are lone surrogates
    last: bool


@dataclass(slots=True)
class Piece:
    """Consecutive rows of a file. `arrivals` counts positions from the first of them."""

    arrivals: Arrivals
    lines: Ints  # where each row begins, from 1; in a file with no lines, its row number
    originals: list[bytes] | None = None  # JSON Lines: each row as written


class Source:
    def __init__(self, path: str | Path, options: FileOptions, cleanup: ExitStack) -> None:
        self.options, self._cleanup = options, cleanup
        self.notes: list[str] = []  # what was assumed about the file, for the user to see
        self.done = 0.0  # the share read so far
        self._path = None if str(path) == "-" else Path(path)
        self._file: Any = cleanup.enter_context(self._path.open("rb")) if self._path else sys.stdin.buffer
        self._size = os.fstat(self._file.fileno()).st_size if self._path else 0
        self._stream: Any = self._file
        if self.head().startswith(b"\x1f\x8b"):
            self._stream = cleanup.enter_context(gzip.open(self._file))  # noqa: SIM115
        self.suffix = Path(str(path).lower().removesuffix(".gz")).suffix

    def head(self) -> bytes:
        return bytes(self._stream.peek(16)[:16])

    def on_disk(self) -> Path:
        """For formats that are read out of order."""
        if self._path and self._path.is_file() and self._stream is self._file:
            return self._path
        return self.spool(self._stream)

    def spool(self, stream: Any) -> Path:
        path = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory())) / "copy"
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return path

    def blocks(self) -> Iterator[Block]:
        """Any line end becomes "\\n". A line far past the size limit is cut to just past it."""
        try:
            b"\0\0\0\0".decode(self.options.encoding)
        except LookupError:
            raise InputError(f"--encoding {self.options.encoding} is not a known text encoding") from None
        characters = codecs.getincrementaldecoder(self.options.encoding)("surrogateescape")
        decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        line, rest, ended = 1, "", False
        while not ended:
            data, ended = self._read()
            whole, end, rest = (rest + decoder.decode(data, ended)).rpartition("\n")
            text = whole + end + (f"{rest}\n" if ended and rest else "")
            rest = rest[: MESSAGE_BYTES + 2]
            if text or ended:
                yield Block(line, text.removeprefix("\ufeff") if line == 1 else text, ended)
                line += text.count("\n")

    def _read(self) -> tuple[bytes, bool]:
        if self.options.live and self._stream is self._file and not self._size:
            return self._read_briefly()
        block = self._stream.read(BLOCK_BYTES)
        if self._size:
            self.done = self._file.tell() / self._size
        return block, not self._stream.peek(1)

    def _read_briefly(self) -> tuple[bytes, bool]:
        more = self._file.read1(BLOCK_BYTES)
        data, deadline = bytearray(more), time.monotonic() + _LONGEST_WAIT
        while more and len(data) < BLOCK_BYTES:
            if not select.select([self._file], [], [], max(0, deadline - time.monotonic()))[0]:
                break
            data += (more := self._file.read1(BLOCK_BYTES))
        return bytes(data), not more


def is_text(text: str) -> bool:
    """Whether every byte behind it could be decoded."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def not_text(options: FileOptions) -> str:
    return f"not {options.encoding} text; name the file's encoding, such as --encoding cp1252 or utf-16"
