"""Changes the kept records one by one, and sums that up as one `Change`."""

from collections.abc import Container, Mapping, Sequence
from itertools import chain, compress
from math import nan

import numpy as np
from msgspec.structs import replace

from stream_canopy.engine.batch import Assignments
from stream_canopy.engine.change import Change, Founded, Tally
from stream_canopy.engine.kept.base import HeldModel
from stream_canopy.engine.kept.records import Record, pack_row
from stream_canopy.spaces.base import Ints


class Draft:
    def __init__(self, model: HeldModel) -> None:
        self.model = model
        self._first_version, self._records_before = model.version + 1, len(model.kept.by_id)
        self._before: dict[str, Record | None] = {}  # what each id that changed held at the start
        self._moved: dict[str, str | None] = {}
        self._founded: list[Founded] = []
        self._retired: list[str] = []
        # The assignments so far: row, event, record, and whether it founded a canopy.
        self._said: list[tuple[int, str, Record, bool]] = []
        self._names: dict[int, str] = {}  # of canopies that an assignment names and that are now gone

    def put(self, row: int, event: str, old: Record | None, new: Record, spawned: bool) -> None:
        model = self.model
        new.version = model.version = model.version + 1
        new.order = new.order or new.version
        self._swap(new.id, old, new)
        self._said.append((row, event, new, spawned))

    def label(self, clusters: Mapping[int, str]) -> None:
        """Gives the values that arrived in this draft their clusters, by `order`."""
        kept = self.model.kept
        for _, event, record, _ in self._said:
            if event != "deleted" and (cluster := clusters.get(record.order)):
                if kept.by_id.get(record.id) is record:
                    kept.move(record, cluster)
                record.cluster = cluster

    def delete(self, row: int, record: Record) -> None:
        self.model.version += 1
        self._swap(record.id, record, None)
        self._said.append((row, "deleted", replace(record, canopies=(), distance=nan, cluster=None), False))

    def withdraw(self, record: Record, canopies: Container[int]) -> None:
        left = tuple(born for born in record.canopies if born not in canopies)
        self._swap(record.id, record, replace(record, canopies=left))

    def move(self, record: Record, cluster: str | None) -> None:
        self.model.version += 1
        self.model.kept.move(record, cluster)
        self._moved[record.id] = cluster
        self._said.append((0, "reassigned", record, False))

    def found(self, founded: Founded) -> None:
        self._founded.append(founded)

    def retire(self, canopies: Sequence[str]) -> None:
        self._names.update(zip(self.model.born_of(canopies), canopies, strict=True))
        self._retired += canopies
        self.model.remove(canopies)

    def finish(self) -> Change:
        model, before = self.model, self._before
        after = list(map(model.kept.by_id.get, before))
        change = Change(self._assignments(), self._still_founded(), cluster_of=self._moved)
        new = {canopy for founded in self._founded for canopy in founded.canopies} if self._retired else ()
        change.retired = [canopy for canopy in self._retired if canopy not in new]
        change.records = len(model.kept.by_id) - self._records_before
        for (name, old), record in zip(before.items(), after, strict=True):
            if old or record:
                change.kept[name] = pack_row(record) if record else None
            if (cluster := record.cluster if record else None) != (old.cluster if old else None):
                change.cluster_of[name] = cluster
        if before:
            change.tally = self._tally(list(filter(None, before.values())), list(filter(None, after)))
        if self._said:
            change.marks["version"] = model.version
        return change

    def _swap(self, name: str, old: Record | None, new: Record | None) -> None:
        self._before.setdefault(name, old)
        if old is not None:
            self.model.kept.release(old)
        if new is not None:
            self.model.kept.hold(new)

    def _still_founded(self) -> Founded | None:
        canopies = [canopy for founded in self._founded for canopy in founded.canopies]
        live = np.array([canopy in self.model.group_of for canopy in canopies], np.bool_)
        if not live.any():
            return None
        return Founded(
            list(compress(canopies, live)),
            list(compress(chain.from_iterable(founded.groups for founded in self._founded), live)),
            np.concatenate([founded.born for founded in self._founded])[live],
            np.concatenate([founded.values for founded in self._founded])[live],
        )

    def _tally(self, gone: list[Record], held: list[Record]) -> Tally:
        # A record that came and went within the batch counts for nothing, but its canopies did see it.
        seen = [record for _, _, record, _ in self._said if record.canopies]
        records = gone + held + seen
        starts, born = _joined(records)
        lengths = np.diff(starts)
        signs = np.repeat([-1, 1, 0], [len(gone), len(held), len(seen)])
        touched, places = np.unique(born, return_inverse=True)
        counts = np.bincount(places[starts[:-1]], signs, len(touched)).astype(np.int64)
        members = np.bincount(places, np.repeat(signs, lengths), len(touched)).astype(np.int64)
        times = np.repeat([record.time for record in seen], lengths[len(records) - len(seen) :])
        first, last = np.full(len(touched), np.inf), np.full(len(touched), -np.inf)
        np.minimum.at(first, places[len(places) - len(times) :], times)
        np.maximum.at(last, places[len(places) - len(times) :], times)
        names = list(map(self.model.names.get, touched.tolist()))
        live = np.array([name is not None for name in names], np.bool_)
        return Tally(
            list(filter(None, names)), touched[live], counts[live], members[live], first[live], last[live]
        )

    def _assignments(self) -> Assignments | None:
        if not self._said:
            return None
        rows, events, records, spawned = zip(*self._said, strict=True)
        starts, born = _joined(records)
        live, gone = self.model.names, self._names
        return Assignments(
            np.array(rows, np.int64),
            [record.id for record in records],
            starts,
            [live.get(number) or gone[number] for number in born.tolist()],
            np.array(spawned, np.bool_),
            np.array([record.distance for record in records]),
            [record.cluster for record in records],
            [record.group for record in records] if self.model.grouped else None,
            list(events),
            list(range(self._first_version, self._first_version + len(rows))),
        )


def _joined(records: Sequence[Record]) -> tuple[Ints, Ints]:
    """Where each record's canopies start, and their `born` numbers."""
    canopies = [record.canopies for record in records]
    starts = np.append(0, np.cumsum(np.fromiter(map(len, canopies), np.int64, len(canopies))))
    return starts, np.fromiter(chain.from_iterable(canopies), np.int64, starts[-1])
