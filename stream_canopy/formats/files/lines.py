"""Files with a record on each line: JSON Lines and plain text."""

import re
from collections.abc import Iterator

import numpy as np

from stream_canopy.config import Settings
from stream_canopy.errors import InputError
from stream_canopy.formats.files.source import Block, Piece, Source, not_text
from stream_canopy.formats.payloads import read_payloads

# An array of objects, or an object or array spread over lines.
_ONE_DOCUMENT = re.compile(r"\s*(\[\s*[{\[]|[{\[]\s*\n)")
_JSON_LINE = re.compile(r'\s*(\{\s*["}]|\[[-\d.,eE+ ]*\]\s*\n)')


def looks_like_json(text: str) -> bool:
    return bool(_JSON_LINE.match(text))


def read_lines(source: Source, blocks: Iterator[Block], settings: Settings, format: str) -> Iterator[Piece]:
    for block in blocks:
        if block.line == 1:
            _check_start(block.text, source, format)
        lines = block.text.encode(errors="surrogateescape").split(b"\n")[:-1]
        numbers = np.arange(block.line, block.line + len(lines))
        if not all(filled := list(map(bytes.strip, lines))):
            numbers = numbers[list(map(bool, filled))]
            lines = [line for line, content in zip(lines, filled, strict=True) if content]
        yield Piece(read_payloads(lines, settings, format), numbers, lines if format == "json" else None)


def _check_start(text: str, source: Source, format: str) -> None:
    # UTF-16 has a NUL in every other byte of ASCII. A log may hold a few that mean nothing.
    if text.startswith(("\udcff\udcfe", "\udcfe\udcff")) or text[:40].count("\0") > len(text[:40]) // 3:
        raise InputError(f"it is {not_text(source.options)}")
    if format == "json" and _ONE_DOCUMENT.match(text):
        raise InputError("it is one JSON document, not JSON Lines; `jq -c '.[]'` puts each record on a line")
