"""Runs a batch of upserts and deletions, with the answers of one record at a time.

The rule is quick only on many records at once, so steps wait in a queue until a later one depends on them.
A canopy can be retired ahead of the queue as long as nothing in the queue lies in it.
"""

from itertools import pairwise, repeat
from typing import NamedTuple

from msgspec.structs import replace

from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Change
from stream_canopy.engine.kept.base import HeldModel
from stream_canopy.engine.kept.draft import Draft
from stream_canopy.engine.kept.records import Record, in_arrival_order

# Larger canopies are run again newest first. Otherwise, where records are deleted oldest first, each
# deletion would be a founder's and the work would grow with the square of the canopy.
_RERUN_IN_ORDER = 32
_COMPARED_ON_ARRIVAL = 16


class Step(NamedTuple):
    row: int
    old: Record | None
    new: Record | None  # None deletes
    position: int | None = None  # in the batch's values; None for a member of a retired canopy


class Learning:
    def __init__(self, model: HeldModel, batch: Batch) -> None:
        self.model, self.batch, self.draft = model, batch, Draft(model)
        self._first_born = model.next_born
        self._queue: dict[str, Step] = {}  # by record id
        self._awaited: set[int] = set()  # the canopies that queued records lie in, as far as `_lies_in` knows
        self._lies_in: dict[tuple[str, bytes], list[int]] = {}  # by group and value

    def run(self) -> Change:
        arrivals, held, queue = self._arrivals(), self.model.kept.by_id, self._queue
        self._look_ahead(arrivals)
        position = -1
        for row, (name, new) in enumerate(zip(self.batch.ids, arrivals, strict=True)):
            if name in queue:
                if new is None and queue[name].new is None:
                    continue
                self._flush()
            old = held.get(name)
            if new is None and old is None:
                continue
            members = []
            if old is not None and new is not None and _same(old, new):
                new.order, new.founded, new.cluster = old.order, old.founded, old.cluster
            elif old is not None and old.founded is not None:
                members = self._retire(old.founded, name)
            if new is None:
                queue[name] = Step(row, old, None)
            for member in members:
                self._enqueue(member, Step(row, member, replace(member)))
            if new is not None:
                position += 1
                self._enqueue(new, Step(row, old, new, position))
        self._flush()
        return self.draft.finish()

    def _arrivals(self) -> list[Record | None]:
        batch = self.batch
        values = iter(self.model.space.pack(batch.values) if len(batch.values) else ())
        deleted = repeat(False) if batch.deleted is None else batch.deleted.tolist()
        columns = zip(batch.ids, batch.groups or repeat(""), batch.times.tolist(), deleted, strict=False)
        return [
            None if deletes else Record(group, next(values), time, id=name)
            for name, group, time, deletes in columns
        ]

    def _look_ahead(self, arrivals: list[Record | None]) -> None:
        """If the batch retires canopies, finds where each record that it can place would lie."""
        model = self.model
        doomed = {
            old.founded
            for old, new in zip(map(model.kept.by_id.get, self.batch.ids), arrivals, strict=True)
            if old is not None and old.founded is not None and not (new is not None and _same(old, new))
        }
        members = (member for born in doomed for member in model.kept.of_canopy(born))
        if len(arrivals) < 2 or not doomed:
            return
        keys = list({(record.group, record.value) for record in (*filter(None, arrivals), *members)})
        groups, packed = zip(*keys, strict=True)
        for group, rows, near in model.search(model.space.unpack(packed), groups):
            born = model.groups[group].born[near.slots].tolist()
            for row, (start, end) in zip(rows.tolist(), pairwise(near.starts.tolist()), strict=True):
                self._lies_in[keys[row]] = born[start:end]

    def _enqueue(self, record: Record, step: Step) -> None:
        self._queue[record.id] = step
        if self._lies_in:
            self._awaited.update(self._lies_in.get((record.group, record.value), ()))

    def _retire(self, born: int, founder: str) -> list[Record]:
        """Gives the canopy's other members, in the order to run the rule on them."""
        if born in self._awaited or born >= self._first_born:
            self._flush()
        members = in_arrival_order(
            member
            for member in self.model.kept.of_canopy(born)
            if member.id != founder and member.id not in self._queue
        )
        self.draft.retire([self.model.names[born]])
        return members if len(members) <= _RERUN_IN_ORDER else members[::-1]

    def _flush(self) -> None:
        model, draft, steps = self.model, self.draft, list(self._queue.values())
        self._queue.clear()
        self._awaited.clear()
        records = [step.new for step in steps if step.new is not None]
        if records:
            positions = [step.position for step in steps if step.position is not None]
            values = (
                self.batch.values[positions] if len(positions) == len(records) else model.values_of(records)
            )
            placed = model.place(values, [record.group for record in records] if model.grouped else None)
            draft.found(placed.founded)
            born, starts = placed.joined.slots.tolist(), placed.joined.starts.tolist()
            distances, founders = placed.distance.tolist(), set(placed.founders.tolist())

        asked: list[tuple[int, int, list[Record]]] = []  # row of `values`, place in the draft, witnesses
        at = 0
        for row, old, new, position in steps:
            if new is None:
                assert old is not None
                draft.delete(row, old)
                continue
            new.canopies, new.distance = tuple(born[starts[at] : starts[at + 1]]), distances[at]
            if spawned := at in founders:
                new.founded = new.canopies[0]
            witnesses = []
            if not new.order and model.reach is None:
                new.cluster = placed.clusters[at]
            elif not new.order and model.refined:
                witnesses = model.witnesses(new.canopies, _COMPARED_ON_ARRIVAL)
                if old is not None and old.cluster and old.group == new.group:
                    witnesses.insert(0, old)
            place = draft.put(row, "reassigned" if position is None else "assigned", old, new, spawned)
            if witnesses:
                asked.append((at, place, witnesses))
            at += 1
        if asked:
            rows, places, called = zip(*asked, strict=True)
            for place, cluster in zip(
                places, model.nearest_clusters(values[list(rows)], called), strict=True
            ):
                if cluster:
                    draft.relabel(place, cluster)


def _same(old: Record, new: Record) -> bool:
    return old.value == new.value and old.group == new.group
