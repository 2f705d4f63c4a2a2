"""Runs a batch of upserts and deletions, with the answers of one record at a time.

The rule is quick only on many records at once, so steps wait in a queue until a later one depends on them.
A canopy can be retired ahead of the queue as long as nothing in the queue lies in it.
"""

from collections.abc import Iterator
from itertools import pairwise, repeat

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Change
from stream_canopy.engine.kept.draft import Draft
from stream_canopy.engine.kept.records import Record, in_arrival_order

# Larger canopies are run again newest first. Otherwise, where records are deleted oldest first, each
# deletion would be a founder's and the work would grow with the square of the canopy.
_RERUN_IN_ORDER = 32
_COMPARED_ON_ARRIVAL = 16


class Step(Struct, gc=False):
    row: int
    event: str
    old: Record | None
    new: Record | None


class Learning:
    def __init__(self, draft: Draft, batch: Batch) -> None:
        self.model, self.batch, self.draft = draft.model, batch, draft
        self._first_born = self.model.next_born
        self._queue: dict[str, Step] = {}  # by record id
        self._awaited: set[int] = set()  # the canopies that queued records lie in, as far as `_lies_in` knows
        self._lies_in: dict[tuple[str, bytes], list[int]] = {}  # by group and value
        # New values, and the records whose cluster each may take.
        self._asked: list[tuple[Record, tuple[Record, ...]]] = []

    def run(self) -> Change:
        arrivals, held, queue = self._arrivals(), self.model.kept.by_id, self._queue
        self._look_ahead(arrivals)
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
                queue[name] = Step(row, "deleted", old, None)
            for member in members:
                self._enqueue(member, Step(row, "reassigned", member, replace(member)))
            if new is not None:
                self._enqueue(new, Step(row, "assigned", old, new))
        self._flush()
        self._label()
        if self.model.sheds:
            for record in filter(None, arrivals):
                record.unpacked = None if record.founded is None else record.unpacked
        return self.draft.finish()

    def _arrivals(self) -> list[Record | None]:
        batch = self.batch
        packed = iter(self.model.space.pack(batch.values) if len(batch.values) else ())
        objects = iter(batch.values) if batch.values.dtype == object else repeat(None)
        deleted = repeat(False) if batch.deleted is None else batch.deleted.tolist()
        columns = zip(batch.ids, batch.groups or repeat(""), batch.times.tolist(), deleted, strict=False)
        return [
            None if deletes else Record(group, next(packed), time, id=name, unpacked=next(objects))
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
        members = (member for born in doomed for member in model.kept.by_canopy[born])
        if len(arrivals) < 2 or not doomed:
            return
        distinct = {(record.group, record.value): record for record in (*filter(None, arrivals), *members)}
        near = model.search(model.values_of(list(distinct.values())), [group for group, _ in distinct])
        born, rows = near.slots.tolist(), pairwise(near.starts.tolist())
        self._lies_in = {key: born[start:end] for key, (start, end) in zip(distinct, rows, strict=True)}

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
            for member in self.model.kept.by_canopy[born]
            if member.id != founder and member.id not in self._queue
        )
        self.draft.retire([self.model.names[born]])
        return members if len(members) <= _RERUN_IN_ORDER else members[::-1]

    def _flush(self) -> None:
        steps = list(self._queue.values())
        self._queue.clear()
        self._awaited.clear()
        answers = self._place([step.new for step in steps if step.new is not None])
        for row, event, old, new in map(astuple, steps):
            if new is not None:
                new.canopies, new.distance, spawned, cluster = next(answers)
                if spawned:
                    new.founded = new.canopies[0]
                if not new.order:
                    self._find_cluster(old, new, cluster)
                self.draft.put(row, event, old, new, spawned)
            elif old is not None:
                self.draft.delete(row, old)

    def _place(self, records: list[Record]) -> Iterator[tuple[tuple[int, ...], float, bool, str | None]]:
        """Runs the rule: each record's canopies, its distance, whether it founded one, and its label."""
        model = self.model
        if not records:
            return iter(())
        placed = model.place(model.values_of(records), [r.group for r in records] if model.grouped else None)
        self.draft.found(placed.founded)
        born = tuple(placed.joined.slots.tolist())
        canopies = [born[start:end] for start, end in pairwise(placed.joined.starts.tolist())]
        spawned = np.bincount(placed.founders, minlength=len(records)) > 0
        return zip(canopies, placed.distance.tolist(), spawned.tolist(), placed.clusters, strict=True)

    def _find_cluster(self, old: Record | None, new: Record, label: str | None) -> None:
        model = self.model
        if model.reach is None:
            # Between the plans of one refinement, the old labeller may name a cluster that has ended.
            new.cluster = label if label in model.kept.by_cluster.held() else None
        elif model.refined:
            witnesses = model.witnesses(new.canopies, _COMPARED_ON_ARRIVAL)
            # The label is provisional and each witness is dear, so one speaks for each cluster.
            if speakers := {record.cluster: record for record in reversed(witnesses)}:
                self._asked.append((new, tuple(speakers.values())))
            if old is not None and old.group == new.group:
                self._asked.append((new, (old,)))

    def _label(self) -> None:
        """A new value keeps its record's cluster if it is near the old one, or else takes a neighbour's."""
        if not self._asked:
            return
        records, witnesses = zip(*self._asked, strict=True)
        clusters: dict[int, str] = {}
        for record, near in zip(
            records, self.model.nearest(self.model.values_of(records), witnesses), strict=True
        ):
            if near and (cluster := clusters.get(near.order, near.cluster)):
                clusters[record.order] = cluster
        self.draft.label(clusters)


def _same(old: Record, new: Record) -> bool:
    return old.value == new.value and old.group == new.group
