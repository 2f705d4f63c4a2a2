"""Reads the stream of canopy and cluster events."""

import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from stream_canopy.errors import InputError, Unavailable
from stream_canopy.store.connection import Store

_PAGE = 1000
_BLOCK_MS = 1000  # well within the connection's timeout
_RETRY_SECONDS = 0.5
_TYPES: dict[str, Callable[[str], Any]] = {
    "version": int,
    "size": int,
    "rate": float,
    "usual_rate": float,
    "merged_from": str.split,
    "split_into": str.split,
}


def start_after(store: Store, after: str | None) -> str:
    """The stream id that `after` stands for at this moment."""
    if after == "now":
        return next((event["id"] for event in latest(store, 1)), "0")
    if after is not None and not re.fullmatch(r"[0-9]{1,18}(-[0-9]{1,18})?", after):
        raise InputError("after must be an event's id, such as 1700000000000-0, or `now`")
    return after or "0"


def read(store: Store, after: str, follow: bool) -> Iterator[dict[str, Any]]:
    while True:
        try:
            with store.redis() as client:
                streams = client.xread({store.keys.events: after}, _PAGE, _BLOCK_MS if follow else None)
        except Unavailable:
            if not follow:
                raise
            time.sleep(_RETRY_SECONDS)
            continue
        entries = streams[0][1] if streams else []
        for entry in entries:
            after = entry[0].decode()
            yield _event(*entry)
        if len(entries) < _PAGE and not follow:
            return


def latest(store: Store, count: int) -> list[dict[str, Any]]:
    """Oldest first."""
    with store.redis() as client:
        return [_event(*entry) for entry in reversed(client.xrevrange(store.keys.events, count=count))]


def _event(position: bytes, stored: dict[bytes, bytes]) -> dict[str, Any]:
    fields = {name.decode(): value.decode() for name, value in stored.items()}
    typed = {name: _TYPES.get(name, str)(value) for name, value in fields.items()}
    return {"id": position.decode(), "at": int(position.partition(b"-")[0]) / 1000, **typed}
