"""The live records, found by id, by canopy and by cluster."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

Key = TypeVar("Key")


class Record(msgspec.Struct, array_like=True, gc=False):
    """The stored row is the fields before `id`. They do not change while the record is held."""

    group: str
    value: bytes  # as the space packs it
    time: float
    order: int = 0  # the version at which this value arrived
    version: int = 0  # the version at which the rule last placed it
    canopies: tuple[int, ...] = ()  # `born` numbers of those it joined then, nearest first
    distance: float = float("nan")
    founded: int | None = None  # the canopy whose center it is
    id: str = ""
    cluster: str | None = None
    unpacked: Any = None  # the value itself, for kinds whose values are objects: those are dear to make


_row_of = attrgetter(*Record.__struct_fields__[:-3])
_encode = msgspec.msgpack.Encoder().encode
unpack_row = msgspec.msgpack.Decoder(Record).decode


def pack_row(record: Record) -> bytes:
    return _encode(_row_of(record))


def in_arrival_order(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=attrgetter("order"))


def by_group(records: Iterable[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.group].append(record)
    return groups


class Records:
    def __init__(self) -> None:
        self.by_id: dict[str, Record] = {}
        # Dictionaries and not sets: they keep their order, and the garbage collector skips these.
        self.by_canopy: dict[int, dict[str, Record]] = {}
        self.by_cluster: dict[str, dict[str, Record]] = {}
        # The record that each changed id had at the last refinement. None in a copy that never refines.
        self.journal: dict[str, Record | None] | None = None

    def hold(self, record: Record) -> None:
        self.by_id[record.id] = record
        for canopy in record.canopies:
            _enter(self.by_canopy, canopy, record)
        if record.cluster:
            _enter(self.by_cluster, record.cluster, record)
        if self.journal is not None:
            self.journal.setdefault(record.id, None)

    def release(self, record: Record) -> None:
        del self.by_id[record.id]
        for canopy in record.canopies:
            _leave(self.by_canopy, canopy, record)
        if record.cluster:
            _leave(self.by_cluster, record.cluster, record)
        if self.journal is not None:
            self.journal.setdefault(record.id, record)

    def move(self, record: Record, cluster: str | None) -> None:
        if record.cluster:
            _leave(self.by_cluster, record.cluster, record)
        if cluster:
            _enter(self.by_cluster, cluster, record)
        record.cluster = cluster

    def of_canopy(self, born: int) -> Iterable[Record]:
        return self.by_canopy.get(born, {}).values()

    def of_cluster(self, cluster: str) -> Iterable[Record]:
        return self.by_cluster.get(cluster, {}).values()


def _enter(lists: dict[Key, dict[str, Record]], key: Key, record: Record) -> None:
    if key in lists:
        lists[key][record.id] = record
    else:
        lists[key] = {record.id: record}


def _leave(lists: dict[Key, dict[str, Record]], key: Key, record: Record) -> None:
    del lists[key][record.id]
    if not lists[key]:
        del lists[key]
