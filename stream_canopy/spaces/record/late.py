"""Fields that the warm-up did not have. Nothing was learnt about them, so each value is judged by itself."""

import re
from collections.abc import Collection, Sequence
from itertools import chain, compress, islice
from typing import Any

from stream_canopy.spaces.record import cleaning

Late = tuple[tuple[str, str], ...]  # a record's late fields that are compared: path and clean text

# Time stamps and UUIDs tell one message from another, and seldom one thing from another.
_STAMP = re.compile(
    r"\d{4}-\d\d-\d\d[T ](?!00:00:00)\d\d:\d\d.*|[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}"
)


def late_texts(rows: Sequence[dict[str, Any]], fields: Collection[str]) -> list[Late]:
    """What each row has outside `fields`. Empty if no row has anything."""
    late = set(chain.from_iterable(rows)).difference(fields)
    if not late:
        return []
    paths = [[path for path in row if path in late] for row in rows]
    written = cleaning.written([row[path] for row, own in zip(rows, paths, strict=True) for path in own])
    written = ["" if _STAMP.fullmatch(text) else text for text in written]
    spellings = zip(cleaning.words(written), cleaning.codes(written), strict=True)
    texts = (code if cleaning.is_mostly_digits(code) else words for words, code in spellings)
    cleaned = [list(islice(texts, len(own))) for own in paths]
    return [tuple(compress(zip(*pair, strict=True), pair[1])) for pair in zip(paths, cleaned, strict=True)]


def joined(late: Late) -> str:
    return " ".join([text for _, text in late])
