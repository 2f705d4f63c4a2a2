"""The engine with no servers, for files and the estimator. The same input gives the same ids."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from stream_canopy.engine import clock, expiry, limits, sampling
from stream_canopy.engine.batch import Assignments, Batch
from stream_canopy.engine.change import STATS, Arrivals, Change, Firsts, Stats, Tally, sizes_by_group
from stream_canopy.engine.firsts import Spotter
from stream_canopy.engine.modes import open_model
from stream_canopy.engine.shape import Shape
from stream_canopy.refine.clusters import ClusterEvent, Report, is_live
from stream_canopy.spaces.base import Ints, Values

_PLACE_BITS = 12  # `refine.sample` is at most 4,096
_OPAQUE = f"V{STATS.itemsize}"  # NumPy copies these whole, and a structure field by field


@runtime_checkable
class Concluding(Protocol):
    def conclude(self) -> Report: ...


class _Counter:
    def __init__(self) -> None:
        self._next = 0

    def __call__(self, count: int) -> list[str]:
        self._next += count
        return [f"c{number}" for number in range(self._next - count, self._next)]


class LocalModel:
    """A model together with the ledger that Redis would keep for it."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.model = open_model(shape, _Counter())
        self.report = Report()  # of the latest refinement
        self.refused: dict[int, str] = {}  # the latest batch's rows that a full model turned away
        self._clusters: dict[str, ClusterEvent] = {}
        self._stats = np.zeros(0, STATS)  # by `born` number
        # Reservoir places (born number and place in one key), ids and values. A later piece overrides.
        self._pieces: list[tuple[Ints, np.ndarray, Values]] = []
        self._sampled = self._compacted = 0
        self._times: list[float] = []
        self._spotter = Spotter()
        self._firsts: dict[str, list[tuple[str, bytes, float]]] = {}  # by canopy: id, value and time

    def learn(self, batch: Batch) -> Assignments:
        self.refused, age = {}, self.shape.settings.canopy.expire_after
        if not (age and len(batch)):
            return Assignments.concatenate(self._learn(batch, 0))
        clocks, parts, start = clock.readings(self._times, batch.times), [], 0
        while start < len(batch):
            rows = np.arange(start, start + expiry.stretch(clocks[start:], age))
            some = batch.take(rows)
            self._record(
                self.model.retire(expiry.overdue(self.model, self, some, clocks[rows] - age).canopies)
            )
            parts += self._learn(some, start)
            expired = limits.seen_before(self, list(self.model.group_of), clock.reading(self._times) - age)
            self._record(self.model.retire(expired.canopies))
            start += len(rows)
        return Assignments.concatenate(parts)

    def _learn(self, rest: Batch, done: int) -> list[Assignments]:
        """Learns the rows that follow the first `done` of a batch, within the model's limits."""
        parts = []
        while len(rest):
            rows, refused, crowded = limits.admit(self.model, rest)
            if crowded:
                self._record(self.model.retire(limits.least_recent(self, crowded).canopies))
                continue
            part, taken = rest.head(rows, refused)
            self._times = clock.latest_times(self._times, part.times)
            change = self.model.learn(part)
            self._record(change, part)
            if change.assignments:
                change.assignments.rows = done + taken[change.assignments.rows]
                parts.append(change.assignments)
            self.refused |= {done + row: reason for row, reason in refused.items()}
            rest, done = rest.take(np.arange(rows, len(rest))), done + rows
        return parts

    def refine(self) -> list[ClusterEvent]:
        """Brings `clusters()` and the model's labels up to date, and gives the events."""
        self._compact()
        self.report, events = Report(), []
        for plan in self.model.refine(self, clock.reading(self._times)):
            change = self.model.apply(plan)
            self._record(change)
            self.report.add(plan.report)
            events += change.events
        return events

    def conclude(self) -> None:
        """The last refinement, for a caller that wants only labels. It may leave `clusters()` behind."""
        if isinstance(self.model, Concluding):
            self.report = self.model.conclude()
        else:
            self.refine()

    def stats(self, canopies: Sequence[str]) -> Stats:
        return self._stats.take(self._born(canopies))

    def sample(self, canopies: Sequence[str], places: Ints) -> tuple[Ints, list[str], Values]:
        self._compact()
        keys, ids, values = self._pieces[0]
        first = self._born(canopies) << _PLACE_BITS
        starts = np.searchsorted(keys, first)
        lengths = np.searchsorted(keys, first + places) - starts
        rows = np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
        return np.repeat(np.arange(len(canopies)), lengths), ids[rows].tolist(), values[rows]

    def firsts(self, canopies: Sequence[str], most: int) -> Firsts:
        held = [self._firsts.get(canopy, []) for canopy in canopies]
        owners, places = sampling.first_places(np.fromiter(map(len, held), np.int64), most)
        rows = [held[owner][place] for owner, place in zip(owners.tolist(), places.tolist(), strict=True)]
        values = self.shape.space.unpack([row[1] for row in rows])
        return Firsts(owners, [row[0] for row in rows], values, np.array([row[2] for row in rows]))

    def sizes(self) -> dict[str, dict[str, int]]:
        return sizes_by_group(self._clusters)

    def clusters(self, ids: Sequence[str] | None = None) -> dict[str, ClusterEvent]:
        return self._clusters if ids is None else {c: self._clusters[c] for c in ids if c in self._clusters}

    def _born(self, canopies: Sequence[str]) -> Ints:
        return np.fromiter(self.model.born_of(canopies), np.int64, len(canopies))

    def _record(self, change: Change, batch: Batch | None = None) -> None:
        for event in change.events:
            if is_live(event):
                self._clusters[event["cluster"]] = event
            else:
                self._clusters.pop(event["cluster"], None)
        for canopy in change.retired:
            self._firsts.pop(canopy, None)
        if batch:
            self._keep_firsts(change, batch)
        if (missing := self.model.next_born - len(self._stats)) > 0:
            blank = np.zeros(max(missing, len(self._stats)), STATS)
            blank["first"], blank["last"], blank["at"] = np.inf, -np.inf, -1e18
            self._stats = np.append(self._stats, blank)
        if tally := change.tally:
            stats = self._stats.take(tally.born)
            if batch and change.arrivals:
                self._reserve(stats, tally, change.arrivals, batch)
            stats["count"] += tally.counts
            stats["members"] += tally.members
            stats["first"] = np.minimum(stats["first"], tally.first)
            stats["last"] = np.maximum(stats["last"], tally.last)
            self._stats.view(_OPAQUE)[tally.born] = stats.view(_OPAQUE)

    def _keep_firsts(self, change: Change, batch: Batch) -> None:
        firsts = self._spotter.spot(self.model, self, change, batch, clock.reading(self._times))
        packed = self.shape.space.pack(batch.values[list(firsts)]) if firsts else ()
        for (row, canopy), value in zip(firsts.items(), packed, strict=True):
            self._firsts.setdefault(canopy, []).append((batch.ids[row], value, batch.times[row]))
            del self._firsts[canopy][: -sampling.FIRST_PLACES]

    def _reserve(self, stats: Stats, tally: Tally, arrivals: Arrivals, batch: Batch) -> None:
        """Updates the weights and reservoirs, as the commit script does in Redis."""
        now, half_life = clock.reading(self._times), self.shape.settings.refine.half_life
        size = sampling.places(self.shape, len(self.model))
        weights = stats["weight"] * sampling.fading(now - stats["at"], half_life)
        rows, canopy, rank, luck = sampling.offers(tally, arrivals, weights, size, now if half_life else 0)
        nth, held = weights[canopy] + rank, stats["held"][canopy]
        free = np.minimum(np.ceil(nth), held + rank) - 1
        place = np.where((held <= free) & (free < size), free, luck * nth).astype(np.int64)
        used = stats["held"].copy()
        np.maximum.at(used, canopy, place + 1.0)
        stats["held"] = used
        stats["weight"] = weights + sampling.gains(tally, arrivals, now - batch.times, half_life)
        stats["at"] = np.maximum(stats["at"], now)
        ids = np.asarray(batch.ids, None if isinstance(batch.ids, np.ndarray) else object)[rows]
        self._pieces.append((tally.born[canopy] << _PLACE_BITS | place, ids, batch.values.take(rows, axis=0)))
        self._sampled += len(rows) + 1
        if self._sampled > 2 * self._compacted + sampling.budget(self.shape):
            self._compact()

    def _compact(self) -> None:
        if self._sampled > self._compacted:
            keys, ids, values = map(np.concatenate, zip(*self._pieces, strict=True))
            self._pieces.clear()
            # The latest of each key. `np.unique` would take a stable sort, which is several times slower.
            order = np.argsort(keys)
            rows = np.maximum.reduceat(order, np.flatnonzero(np.diff(keys[order], prepend=-1)))
            rows = rows[np.isin(keys[rows] >> _PLACE_BITS, np.fromiter(self.model.names, np.int64))]
            self._pieces.append((keys[rows], ids[rows], values.take(rows, axis=0)))
            self._sampled = self._compacted = len(rows)
