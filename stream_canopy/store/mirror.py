"""A model in memory that follows the one in Redis.

The change log names what changed and holds no content, so a deleted record leaves nothing in it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from stream_canopy.config import Settings
from stream_canopy.engine.change import Patch, StoredCanopy
from stream_canopy.engine.model import Model
from stream_canopy.engine.modes import open_model
from stream_canopy.engine.shape import Shape
from stream_canopy.store.connection import Store
from stream_canopy.store.keys import STAMP_LENGTH, random_ids
from stream_canopy.store.paging import get_all, get_joined, get_many


class Tip(NamedTuple):
    """The last log entry. Its stamp tells this history from one that Redis has lost."""

    number: int
    stamp: str


class Entry(msgspec.Struct, array_like=True):
    """The ids of what one commit changed."""

    canopies: list[str] = []
    records: list[str] = []
    groups: list[str] = []  # whose labellers were replaced

    def __bool__(self) -> bool:
        return bool(self.canopies or self.records or self.groups)

    def extend(self, other: "Entry") -> None:
        self.canopies += other.canopies
        self.records += other.records
        self.groups += other.groups


class _Lost(Exception):
    """The log no longer leads from the mirror to the present."""


class Mirror:
    def __init__(self, store: Store, settings: Settings | None = None) -> None:
        """With a worker's `settings`, checks the model against them; without, uses the stored ones."""
        self._store, self._settings = store, settings
        self.tip: Tip | None = None  # None while there is no model
        self.model: Model | None = None  # None until it has settled
        self._doubtful: Entry | None = None

    def doubt(self, entry: Entry) -> None:
        """These may differ from Redis, although the log does not say so. The next `sync` reads them."""
        self._doubtful = self._doubtful or Entry()
        self._doubtful.extend(entry)

    def confirm(self, stamp: str) -> None:
        """The doubtful changes were stored, as the next log entry."""
        assert self.tip
        self.tip, self._doubtful = Tip(self.tip.number + 1, stamp), None

    def sync(self) -> None:
        """Catches up, to a state that Redis held at one moment. Costs one call when nothing is new."""
        tip = self._read_tip()
        if tip == self.tip and self._doubtful is None:
            return
        while True:
            try:
                if self.model is None or self.tip is None:
                    self._load(tip)
                else:
                    reading = _Reading(self._store)
                    tip = reading.follow(self.tip, self._doubtful or Entry())
                    self.model.restore(reading.patch)
                    self.tip = tip
                self._doubtful = None
                return
            except _Lost:
                self.tip = self.model = None
                tip = self._read_tip()

    def reload(self) -> None:
        self.tip = self.model = None
        self.sync()

    def _read_tip(self) -> Tip | None:
        with self._store.redis() as client:
            return _as_tip(client.hget(self._store.keys.head, "tip"))

    def _load(self, tip: Tip | None) -> None:
        store, keys, reading = self._store, self._store.keys, _Reading(self._store)
        with store.redis() as client:
            store.check_format(client.hget(keys.meta, "format"))
        (packed,) = reading.some(keys.head, ["shape"])
        if tip is None or packed is None:
            self.tip, self.model = tip, None
            return
        shape = Shape.unpack(packed)
        shape = shape.run_with(self._settings) if self._settings else shape
        # The stored counter goes back when Redis loses writes, and its clock does not.
        model = open_model(shape, random_ids, store.microseconds)
        model.sheds, patch = True, reading.patch
        patch.kept = dict(reading.whole(keys.kept))
        patch.cluster_of = dict.fromkeys(patch.kept)
        for record, cluster in reading.whole(keys.records).items():
            patch.cluster_of[record] = cluster.decode()
        origins = reading.whole(keys.origins)
        reading.add_canopies(origins, origins.values(), map(reading.whole(keys.centers).get, origins))
        del origins
        tip = reading.follow(tip, Entry(groups=list(reading.whole(keys.labellers))))
        model.restore(patch)
        self.tip, self.model = tip, model


class _Reading:
    """Makes a patch of one moment out of many reads.

    Redis can lose its last writes in between, and the log then names nothing that they changed. So each read
    also gives the tip at its time, which must still be in the log at the end.
    """

    def __init__(self, store: Store) -> None:
        self._store, self.patch = store, Patch()
        self._tips: set[bytes | None] = set()

    def some(self, key: str, fields: Sequence[str]) -> list[bytes | None]:
        return get_many(self._store, key, fields, self._tips)

    def whole(self, key: str) -> dict[str, bytes]:
        return get_all(self._store, key, self._tips)

    def add_canopies(
        self, canopies: Iterable[str], origins: Iterable[bytes | None], centers: Iterable[bytes | None]
    ) -> None:
        for canopy, origin, center in zip(canopies, origins, centers, strict=True):
            group, born = msgspec.msgpack.decode(origin) if origin else ("", 0)
            self.patch.canopies[canopy] = StoredCanopy(group, born, center) if origin and center else None

    def follow(self, tip: Tip, wanted: Entry) -> Tip:
        """Reads what is wanted, then what changed meanwhile, until a pass in which nothing did."""
        while True:
            self._read(wanted)
            seen, self._tips = set(map(_as_tip, self._tips)), set()
            if seen == {tip}:
                return tip
            tip, wanted = self._since(tip, seen)

    def _since(self, tip: Tip, seen: set[Tip | None]) -> tuple[Tip, Entry]:
        """The latest of these tips and what changed up to it, if all are of one history with `tip`."""
        latest = max(filter(None, seen), default=tip)
        numbers = range(tip.number, latest.number + 1)
        entries = list(filter(None, get_many(self._store, self._store.keys.log, numbers)))
        history = set(map(Tip, numbers, (entry[:STAMP_LENGTH].decode() for entry in entries)))
        if len(entries) < len(numbers) or not history >= {tip, *seen}:
            raise _Lost
        changed = Entry()
        for entry in entries[1:]:
            changed.extend(msgspec.msgpack.decode(entry[STAMP_LENGTH:], type=Entry))
        return latest, changed

    def _read(self, wanted: Entry) -> None:
        keys, patch = self._store.keys, self.patch
        canopies, records, groups = (list(set(ids)) for ids in msgspec.structs.astuple(wanted))
        self.add_canopies(canopies, self.some(keys.origins, canopies), self.some(keys.centers, canopies))
        patch.kept.update(zip(records, self.some(keys.kept, records), strict=True))
        for record, cluster in zip(records, self.some(keys.records, records), strict=True):
            patch.cluster_of[record] = cluster.decode() if cluster else None
        pointers = [(pointer or b"").decode().split() for pointer in self.some(keys.labellers, groups)]
        labellers = get_joined(self._store, keys.pieces, pointers, self._tips)
        patch.labellers.update(zip(groups, labellers, strict=True))
        patch.marks = {mark: int(value) for mark, value in self.whole(keys.marks).items()}


def _as_tip(stored: bytes | None) -> Tip | None:
    number, _, stamp = (stored or b"").decode().partition(" ")
    return Tip(int(number), stamp) if stored else None
