"""The live records, found by id, by canopy and by cluster."""

from collections import defaultdict
from collections.abc import Collection, Iterable, KeysView
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec

Key = TypeVar("Key")
_LONGEST_TUPLE = 16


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


class Members(Generic[Key]):
    """Records by canopy or by cluster, in the order that they came.

    Most are short, and a tuple takes a third of a dictionary's memory. The garbage collector skips both.
    """

    def __init__(self) -> None:
        self._lists: dict[Key, tuple[Record, ...] | dict[str, Record]] = {}

    def held(self) -> KeysView[Key]:
        """The keys that have records."""
        return self._lists.keys()

    def __getitem__(self, key: Key) -> Collection[Record]:
        own = self._lists.get(key, ())
        return own if isinstance(own, tuple) else own.values()

    def enter(self, key: Key, record: Record) -> None:
        own = self._lists.get(key, ())
        if not isinstance(own, tuple):
            own[record.id] = record
        elif len(own) < _LONGEST_TUPLE:
            self._lists[key] = (*own, record)
        else:
            self._lists[key] = {member.id: member for member in (*own, record)}

    def leave(self, key: Key, record: Record) -> None:
        own = self._lists[key]
        if len(own) == 1:
            del self._lists[key]
        elif isinstance(own, tuple):
            self._lists[key] = tuple([member for member in own if member is not record])
        else:
            del own[record.id]


class Records:
    def __init__(self) -> None:
        self.by_id: dict[str, Record] = {}
        self.by_canopy: Members[int] = Members()
        self.by_cluster: Members[str] = Members()
        # The record that each changed id had at the last refinement. None in a copy that never refines.
        self.journal: dict[str, Record | None] | None = None

    def founder(self, born: int) -> Record | None:
        for member in self.by_canopy[born]:
            if member.founded == born:
                return member
        return None

    def hold(self, record: Record) -> None:
        self.by_id[record.id] = record
        for canopy in record.canopies:
            self.by_canopy.enter(canopy, record)
        self._join(record, record.cluster)
        if self.journal is not None:
            self.journal.setdefault(record.id, None)

    def release(self, record: Record) -> None:
        del self.by_id[record.id]
        for canopy in record.canopies:
            self.by_canopy.leave(canopy, record)
        if record.cluster:
            self.by_cluster.leave(record.cluster, record)
        if self.journal is not None:
            self.journal.setdefault(record.id, record)

    def move(self, record: Record, cluster: str | None) -> None:
        if record.cluster:
            self.by_cluster.leave(record.cluster, record)
        self._join(record, cluster)

    def _join(self, record: Record, cluster: str | None) -> None:
        record.cluster = cluster
        if cluster:
            for mate in self.by_cluster[cluster]:
                record.cluster = mate.cluster  # one string for them all
                break
            self.by_cluster.enter(cluster, record)
