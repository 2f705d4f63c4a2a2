"""A whole model as a file: a gzipped run of msgpack values. A header, [key, page] pairs, and an end."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import msgpack

from stream_canopy.errors import CanopyError, InputError
from stream_canopy.store import paging
from stream_canopy.store.connection import Store
from stream_canopy.store.keys import FORMAT, Keys, new_stamp
from stream_canopy.store.pause import paused

_MAGIC, _END = "stream-canopy export", "end"
_TRANSIENT = ("log", "staged", "turns", "workers", "pause")
_STORED = [name for name in Keys._fields if name not in _TRANSIENT]
_OF_THE_LOG = (b"tip", b"removed_at", b"log_oldest", b"log_bytes", b"staging", b"turn_until", b"commits")

Advance = Callable[[float], None]


def exists(store: Store) -> bool:
    with store.redis() as client:
        return bool(client.exists(store.keys.head, store.keys.meta))


def require(store: Store) -> None:
    if not exists(store):
        raise CanopyError(f"Redis at {store.address} has no model {store.name}")


def delete(store: Store) -> None:
    with store.redis() as client:
        client.unlink(*store.keys, *store.draft().keys)


def dump(store: Store, file: IO[bytes], advance: Advance = lambda done: None) -> None:
    """Uncompressed, so that the workers wait no longer than they must. See `compress`."""
    with paused(store) as pause:
        require(store)
        file.write(msgpack.packb({"is": _MAGIC, "format": FORMAT, "name": store.name}))
        for done, name in enumerate(_STORED):
            for page in filter(None, _pages(store, name)):
                file.write(msgpack.packb((name, page)))
            advance(done / len(_STORED))
        pause.check()
        file.write(msgpack.packb((_END, None)))


def compress(file: IO[bytes]) -> gzip.GzipFile:
    """gzip also gives the checksum that shows a damaged or shortened file."""
    return gzip.GzipFile("", "wb", 1, file, mtime=0)


def load(store: Store, file: IO[bytes], replace: bool) -> None:
    """Changes nothing unless the whole file is good."""
    store.check_server()
    with paused(store) as pause:
        if exists(store) and not replace:
            raise CanopyError(f"model {store.name} exists. Choose another `name`, or give --replace")
        for name, page in _read(store, file):
            _write(pause.draft, name, page)
        stamp = new_stamp()
        with store.redis() as client:
            client.hdel(pause.draft.keys.head, *_OF_THE_LOG)
            client.hset(pause.draft.keys.head, "tip", f"0 {stamp}")
            client.hset(pause.draft.keys.log, 0, stamp)
        pause.adopt([*_STORED, "log", "staged"], {})


def _pages(store: Store, name: str) -> Iterator[Any]:
    key = getattr(store.keys, name)
    with store.redis() as client:
        if name == "counts":
            for start in range(0, client.zcard(key), 5000):
                yield dict(client.zrange(key, start, start + 4999, withscores=True))
        elif name == "events":
            yield client.xrange(key)
        elif name == "queue":
            yield from (client.lindex(key, at) for at in range(client.llen(key)))
        else:
            yield from paging.scan(store, key)


def _write(draft: Store, name: str, page: Any) -> None:
    key = getattr(draft.keys, name)
    with draft.redis() as client:
        if name == "counts":
            client.zadd(key, page)
        elif name == "events":
            pipeline = client.pipeline(transaction=False)
            for entry, fields in page:
                pipeline.xadd(key, fields, entry)
            pipeline.execute()
        elif name == "queue":
            client.rpush(key, page)
        else:
            client.hset(key, mapping=page)


def _read(store: Store, file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    try:
        values = msgpack.Unpacker(gzip.GzipFile(fileobj=file), max_buffer_size=2**30, read_size=2**20)
        header, last = next(values, None), None
        if not isinstance(header, dict) or header.get("is") != _MAGIC:
            raise ValueError("it has no header")
        store.check_format(header["format"])
        for name, page in values:
            if name in _STORED:
                yield name, page
            elif name != _END:
                raise ValueError("it has an unknown key")
            last = name
        if last != _END:
            raise ValueError("it ends too soon")
    except (OSError, EOFError, zlib.error, ValueError, TypeError, msgpack.UnpackException) as error:
        raise InputError(f"the file is not a whole stream-canopy export: {error}") from None
