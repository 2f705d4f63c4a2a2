"""Reads the totals, samples and clusters that the commit script keeps."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

import msgspec
import numpy as np

from stream_canopy.engine.change import STATS, Firsts, Stats, sizes_by_group
from stream_canopy.engine.sampling import first_places
from stream_canopy.refine.clusters import ClusterEvent
from stream_canopy.spaces.base import Ints, Space, Values
from stream_canopy.store.connection import Store
from stream_canopy.store.paging import get_all, get_many, scan

# Stands between a sampled record's id and its value. UTF-8 never has this byte.
_SEPARATOR = b"\xff"
_TIME = struct.Struct("<d")


def sampled(record: str, packed: bytes) -> bytes:
    return record.encode() + _SEPARATOR + packed


def sampled_first(record: str, packed: bytes, time: float) -> bytes:
    return sampled(record, packed) + _TIME.pack(time)


def first_field(canopy: str, place: int) -> str:
    """In the `samples` hash, where the field `canopy` counts the canopy's firsts."""
    return f"{canopy}:{-1 - place}"


class _Sized(TypedDict, total=False):
    """Decoding skips the rest of an event, which is most of it."""

    size: int
    group: str


class RedisLedger:
    def __init__(self, store: Store, space: Space) -> None:
        self._store, self._space = store, space

    def stats(self, canopies: Sequence[str]) -> Stats:
        packed, gone = get_many(self._store, self._store.keys.stats, canopies), bytes(STATS.itemsize)
        return np.frombuffer(b"".join(stats or gone for stats in packed), STATS)

    def sample(self, canopies: Sequence[str], places: Ints) -> tuple[Ints, list[str], Values]:
        counts = zip(canopies, places.tolist(), strict=True)
        fields = [f"{canopy}:{place}" for canopy, count in counts for place in range(count)]
        stored = get_many(self._store, self._store.keys.samples, fields)
        return self._records(np.repeat(np.arange(len(canopies)), places), stored)

    def firsts(self, canopies: Sequence[str], most: int) -> Firsts:
        store, key = self._store, self._store.keys.samples
        counts = np.array([int(count or 0) for count in get_many(store, key, canopies)], np.int64)
        owners, places = first_places(counts, most)
        fields = map(first_field, map(canopies.__getitem__, owners.tolist()), places.tolist())
        stored = get_many(store, key, list(fields))
        times = np.frombuffer(b"".join(payload[-_TIME.size :] for payload in stored if payload), "<f8")
        return Firsts(*self._records(owners, [own and own[: -_TIME.size] for own in stored]), times)

    def _records(self, owners: Ints, stored: list[bytes | None]) -> tuple[Ints, list[str], Values]:
        owners = owners[np.array(list(map(bool, stored)), bool)]
        ids, packed = [], []
        while stored:  # from the end, to free each one as it is split
            if payload := stored.pop():
                record, _, value = payload.partition(_SEPARATOR)
                ids.append(record.decode())
                packed.append(value)
        return owners, ids[::-1], self._space.unpack(packed[::-1])

    def sizes(self) -> dict[str, dict[str, int]]:
        decode, pages = msgspec.json.Decoder(_Sized).decode, scan(self._store, self._store.keys.clusters)
        return sizes_by_group({c.decode(): dict(decode(own)) for page in pages for c, own in page.items()})

    def clusters(self, ids: Sequence[str] | None = None) -> Mapping[str, ClusterEvent]:
        store, key = self._store, self._store.keys.clusters
        if ids is None:
            return _Events(get_all(store, key))
        stored = zip(ids, get_many(store, key, ids), strict=True)
        return {cluster: msgspec.json.decode(event) for cluster, event in stored if event}


class _Events(Mapping[str, ClusterEvent]):
    """Decodes on access, since half a million events weigh gigabytes as dictionaries."""

    def __init__(self, stored: dict[str, bytes]) -> None:
        self._stored = stored

    def __getitem__(self, cluster: str) -> ClusterEvent:
        return msgspec.json.decode(self._stored[cluster], type=dict)

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)
