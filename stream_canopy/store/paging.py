"""Reads and writes of any size, in calls that never hold Redis for long."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stream_canopy.store.connection import Store

_FIRST_PAGE, _LARGEST_PAGE, _PAGE_BYTES = 64, 5000, 2_000_000


def get_many(store: Store, key: str, fields: Sequence[str] | Sequence[int]) -> list[bytes | None]:
    values: list[bytes | None] = []
    size = _FIRST_PAGE
    with store.redis() as client:
        while len(values) < len(fields):
            page = client.hmget(key, fields[len(values) : len(values) + size])
            values += page
            size = _next_size(size, sum(map(len, filter(None, page))))
    return values


def scan(store: Store, key: str) -> Iterator[dict[bytes, bytes]]:
    """Every field that is in the hash throughout, at least once."""
    cursor, size = 0, _FIRST_PAGE
    while True:
        with store.redis() as client:
            cursor, page = client.hscan(key, cursor, count=size)
        yield page
        if not cursor:
            return
        size = _next_size(size, sum(map(len, page.values())))


def get_all(store: Store, key: str) -> dict[str, bytes]:
    return {field.decode(): value for page in scan(store, key) for field, value in page.items()}


def set_many(store: Store, key: str, values: Mapping[Any, bytes]) -> None:
    page, size = {}, 0
    with store.redis() as client:
        for number, (field, value) in enumerate(values.items(), 1):
            page[field] = value
            size += len(value)
            if number == len(values) or len(page) == _LARGEST_PAGE or size > _PAGE_BYTES:
                client.hset(key, mapping=page)
                page, size = {}, 0


def _next_size(size: int, page_bytes: int) -> int:
    return max(1, min(_LARGEST_PAGE, 8 * size, size * _PAGE_BYTES // (page_bytes + 1)))
