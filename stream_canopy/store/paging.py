"""Reads and writes of any size, in calls that never hold Redis for long."""

import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from stream_canopy.store.connection import Store

_FIRST_PAGE, _LARGEST_PAGE, _PAGE_BYTES = 64, 1000, 2_000_000

# Collects the log's tip as it was at each page, for a reader that must know which history it has read.
Tips = set[bytes | None] | None


def get_many(
    store: Store, key: str, fields: Sequence[str] | Sequence[int], tips: Tips = None
) -> list[bytes | None]:
    return list(chain.from_iterable(_pages(store, key, fields, tips, _FIRST_PAGE)))


def get_joined(
    store: Store, key: str, runs: Sequence[Sequence[str]], tips: Tips = None
) -> list[bytes | None]:
    """Each run's values end to end, which are never held twice. None if it has none, or one is missing."""
    values = chain.from_iterable(_pages(store, key, list(chain(*runs)), tips, 1))  # one can fill a page
    joined = []
    for run in runs:
        buffer = io.BytesIO()
        sizes = [buffer.write(value or b"") for value in islice(values, len(run))]
        joined.append(buffer.getvalue() if sizes and all(sizes) else None)
    return joined


def _pages(
    store: Store, key: str, fields: Sequence[str] | Sequence[int], tips: Tips, size: int
) -> Iterator[list[bytes | None]]:
    done = 0
    while done < len(fields):
        yield (page := _read(store, tips, "hmget", key, fields[done : done + size]))
        done, size = done + size, _next_size(size, sum(map(len, filter(None, page))))


def scan(store: Store, key: str, tips: Tips = None) -> Iterator[dict[bytes, bytes]]:
    """Every field that is in the hash throughout, at least once."""
    cursor, size = 0, _FIRST_PAGE
    while True:
        cursor, page = _read(store, tips, "hscan", key, cursor, None, size)
        yield page
        if not cursor:
            return
        size = _next_size(size, sum(map(len, page.values())))


def get_all(store: Store, key: str, tips: Tips = None) -> dict[str, bytes]:
    return {field.decode(): value for page in scan(store, key, tips) for field, value in page.items()}


def set_many(store: Store, key: str, values: Mapping[Any, bytes]) -> None:
    page, size = {}, 0
    with store.redis() as client:
        for number, (field, value) in enumerate(values.items(), 1):
            page[field] = value
            size += len(value)
            if number == len(values) or len(page) == _LARGEST_PAGE or size > _PAGE_BYTES:
                client.hset(key, mapping=page)
                page, size = {}, 0


def _read(store: Store, tips: Tips, command: str, *arguments: Any) -> Any:
    with store.redis() as client:
        if tips is None:
            return getattr(client, command)(*arguments)
        # One pipeline, so that both come from one server.
        pipeline = getattr(client.pipeline(transaction=False), command)(*arguments)
        page, tip = pipeline.hget(store.keys.head, "tip").execute()
    tips.add(tip)
    return page


def _next_size(size: int, page_bytes: int) -> int:
    return max(1, min(_LARGEST_PAGE, 8 * size, size * _PAGE_BYTES // (page_bytes + 1)))
