"""Lists, counts and finds the clusters of the latest refinement."""

import math
import threading
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import count
from typing import Any

import msgspec

from stream_canopy.client.canopies import Canopies
from stream_canopy.client.ordering import Order, page
from stream_canopy.client.pending import Pending, Refinements
from stream_canopy.store.connection import Store
from stream_canopy.store.paging import get_all, get_many

_SCANS = 2  # that may be overtaken by a refinement, before the hash is read in one command


class _Outline(msgspec.Struct, gc=False):
    size: int
    group: str = ""


class _Homes(msgspec.Struct, gc=False):
    canopies: list[str]


_outline, _homes = msgspec.json.Decoder(_Outline).decode, msgspec.json.Decoder(_Homes).decode


class Snapshot:
    """Every live cluster of one refinement. The events stay JSON, so that no caller can alter them."""

    def __init__(self, version: list[bytes | None], events: dict[str, bytes], canopies: Canopies) -> None:
        self.version, self.events, self._canopies = version, events, canopies
        self.outlines = {cluster: _outline(event) for cluster, event in events.items()}

    @cached_property
    def largest(self) -> list[str]:
        sizes = {cluster: outline.size for cluster, outline in self.outlines.items()}
        return sorted(sorted(sizes), key=sizes.__getitem__, reverse=True)

    @cached_property
    def homes(self) -> dict[str, list[str]]:
        return {cluster: _homes(self.events[cluster]).canopies for cluster in self.largest}

    @cached_property
    def first_seen(self) -> dict[str, float]:
        """A cluster is as old as the oldest of its canopies."""
        canopies = list({canopy for own in self.homes.values() for canopy in own})
        totals = zip(canopies, self._canopies.totals(canopies), strict=True)
        first = {canopy: own.first for canopy, own in totals if own}
        return {
            cluster: min((first[canopy] for canopy in own if canopy in first), default=-math.inf)
            for cluster, own in self.homes.items()
        }

    @cached_property
    def oldest(self) -> list[str]:
        return sorted(self.largest, key=self.first_seen.__getitem__)

    def select(self, group: str | None, order: Order, limit: int | None = None, offset: int = 0) -> list[str]:
        wanted = page(order, limit, offset)
        ranked = self.largest if order == "largest" else self.oldest[:: 1 if order == "oldest" else -1]
        if group is not None:
            ranked = [cluster for cluster in ranked if self.outlines[cluster].group == group]
        return ranked[wanted]


class Clusters:
    def __init__(self, store: Store, refinements: Refinements, canopies: Canopies) -> None:
        self._store, self._keys, self._refinements, self._canopies = store, store.keys, refinements, canopies
        self._snapshot, self._reading = Snapshot([], {}, canopies), threading.Lock()

    def snapshot(self) -> Snapshot:
        """Costs one call while the clusters stay as they are."""
        keys = self._keys
        with self._reading, self._store.redis() as client:
            for attempt in count():
                pipeline = client.pipeline(transaction=False).hmget(keys.head, ["sealed", "revision", "tip"])
                (sealed, revision, tip), waiting = pipeline.llen(keys.queue).execute()
                # A rebuilt model may have clusters before it has sealed a refinement.
                if (version := [sealed or tip, None if waiting else revision]) == self._snapshot.version:
                    break
                pending = self._refinements.pending(sealed, waiting)
                if attempt < _SCANS:
                    events, latest = get_all(self._store, keys.clusters), client.hget(keys.head, "sealed")
                else:
                    stored, latest = pipeline.hgetall(keys.clusters).hget(keys.head, "sealed").execute()
                    events = {cluster.decode(): event for cluster, event in stored.items()}
                if latest == sealed:
                    self._overlay(events, pending.events)
                    self._snapshot = Snapshot(version, events, self._canopies)
                    break
            return self._snapshot

    def count(self) -> int:
        def counted(pending: Pending) -> int:
            keys = self._keys
            while True:
                with self._store.redis() as client:
                    pipeline = client.pipeline(transaction=False).llen(keys.queue).hlen(keys.clusters)
                    waiting, stored, still_waiting = pipeline.llen(keys.queue).execute()
                if waiting == still_waiting:
                    return int(stored) + pending.gain(waiting)

        return self._refinements.read(counted)

    def find(self, cluster: str) -> dict[str, Any] | None:
        """The live cluster that an id stands for."""

        def found(pending: Pending) -> bytes | None:
            with self._store.redis() as client:
                stored = client.hget(self._keys.aliases, cluster)
                if (heir := pending.heir(stored.decode() if stored else cluster)) is None:
                    return None
                events = {heir: client.hget(self._keys.clusters, heir)}
            self._overlay(events, {heir: pending.events[heir]} if heir in pending.events else {})
            return events[heir]

        event = self._refinements.read(found)
        return msgspec.json.decode(event) if event else None

    def of_record(self, record: str) -> tuple[bool, str | None]:
        """Whether the model keeps this record, and its cluster."""
        keys = self._keys

        def found(pending: Pending) -> tuple[bool, str | None]:
            with self._store.redis() as client:
                pipeline = client.pipeline(transaction=False).llen(keys.queue).hget(keys.kept, record)
                waiting, row, cluster = pipeline.hget(keys.records, record).execute()
            # A kept row starts with its group.
            if row and waiting and (moved := pending.move(record, msgspec.msgpack.decode(row)[0], waiting)):
                return True, moved
            return bool(row), pending.heir(cluster.decode()) if cluster else None

        return self._refinements.read(found)

    def _overlay(self, events: dict[str, bytes], waiting: Mapping[str, dict[str, Any] | None]) -> None:
        """As the worker will store them: without the canopies that were removed meanwhile."""
        live = self._live(canopy for event in waiting.values() if event for canopy in event["canopies"])
        for cluster, event in waiting.items():
            if event is None:
                events.pop(cluster, None)
            else:
                canopies = [canopy for canopy in event["canopies"] if canopy in live]
                events[cluster] = msgspec.json.encode(event | {"canopies": canopies})

    def _live(self, canopies: Iterable[str]) -> set[str]:
        distinct = list(set(canopies))
        origins = get_many(self._store, self._keys.origins, distinct)
        return {canopy for canopy, origin in zip(distinct, origins, strict=True) if origin}
