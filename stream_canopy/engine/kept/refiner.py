"""Refines the kept records, redoing as little as the method allows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from zlib import crc32

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_canopy.canopy.centers import Centers
from stream_canopy.engine import sampling
from stream_canopy.engine.change import Ledger, Plan
from stream_canopy.engine.kept.base import HeldModel
from stream_canopy.engine.kept.plans import Move, Planner, changed_runs
from stream_canopy.engine.kept.records import Record, in_arrival_order
from stream_canopy.refine.agglomerative import stopping_distance
from stream_canopy.refine.clusters import ClusterEvent, Partition, Report, Sample
from stream_canopy.refine.entry import announce, partition, retire
from stream_canopy.refine.pairs import ranks, take_rows
from stream_canopy.spaces.base import Ints, Neighbours, Values

_INDEXED_AT_ONCE = 50_000
_JUDGED = 10_000  # records that an automatic threshold is chosen from


class Refiner:
    """Its first call works out what is left to do from the stored state. Later calls read the journal."""

    def __init__(self, model: HeldModel) -> None:
        self.model = model
        # The size last published for each cluster that may have lost a record since.
        self._sizes: dict[str, int] = {}
        # Each group's refined records, indexed like centers, since they may lie in later canopies.
        self._settled: dict[str, Centers] = {}
        self._indexed = 0
        refine = model.settings.refine
        judged_by = (refine.method, refine.clusters, refine.outside, refine.linkage, refine.threshold)
        self._recipe = crc32(msgspec.msgpack.encode((judged_by, refine.fields), order="sorted"))

    def plans(self, ledger: Ledger) -> Iterator[Plan]:
        """Each plan may be applied to this model before the next is asked for."""
        model, planner, version = self.model, Planner(), self.model.version
        changed = self._catch_up(ledger) if model.kept.journal is None else self._read_journal()
        model.kept.journal = {}
        shrunk = self._shrunk(ledger)
        for group in sorted(changed.keys() | shrunk.keys()):
            yield from self._refine(group, changed.get(group, []), shrunk[group], ledger, planner)
        if changed or shrunk:
            planner.plan.moves |= {"refined": version, "recipe": self._recipe}
        yield planner.plan

    def conclude(self) -> Report:
        """Gives each record of a model that was never refined its cluster, and describes none."""
        model, report = self.model, Report()
        for group, own in sorted(_by_group(in_arrival_order(model.kept.by_id.values())).items()):
            parts = self._partition(group, own)[1]
            report.add(parts.report)
            ids = model.new_ids(int(parts.labels.max()) + 1)
            for record, part in zip(own, parts.labels.tolist(), strict=True):
                model.kept.move(record, ids[part])
            if model.reach is None:
                model.labellers[group] = parts.labeller(ids)
        model.refined = model.version
        return report

    def _refine(
        self, group: str, fresh: list[Record], shrunk: list[str], ledger: Ledger, planner: Planner
    ) -> Iterator[Plan]:
        model, labeller = self.model, None
        emptied = [cluster for cluster in shrunk if cluster not in model.kept.by_cluster]
        if records := self._region(group, fresh, shrunk):
            sample, parts = self._partition(group, records)
            planner.plan.report.add(parts.report)
            previous = [record.cluster for record in records]
            ids = np.empty(parts.labels.max() + 1, object)
            ids[parts.labels] = previous
            stale = {None, *shrunk, *(record.cluster for record in fresh)}
            for rows in changed_runs(parts.labels, previous, np.array([old in stale for old in previous])):
                own, labels = np.unique(parts.labels[rows], return_inverse=True)
                run = [records[row] for row in rows.tolist()]
                ids[own], events, moves = self._announce(run, sample.values[rows], labels, ledger)
                yield from planner.add(self._in_group(events, group), moves)
            if model.reach is None:
                labeller = parts.labeller(ids.tolist())
            else:
                self._index(group, fresh)
        if labeller or group in model.labellers:
            planner.plan.labellers[group] = labeller
        if emptied:
            yield from planner.add(self._in_group(retire(ledger.clusters(emptied)).events, group), [])

    def _catch_up(self, ledger: Ledger) -> dict[str, list[Record]]:
        """The records that no refinement has seen, by group."""
        model = self.model
        published = {cluster: event["size"] for cluster, event in ledger.clusters().items()}
        self._sizes = dict.fromkeys(model.kept.by_cluster, -1) | published
        refined = model.refined if model.recipe == self._recipe else 0
        records = model.kept.by_id.values()
        if model.reach is not None:
            seen = _by_group(record for record in records if record.version <= refined and record.cluster)
            for group, own in seen.items():
                self._index(group, own)
        return _by_group(record for record in records if record.version > refined or not record.cluster)

    def _read_journal(self) -> dict[str, list[Record]]:
        """The records that changed since the last call, by group."""
        kept = self.model.kept
        journal = kept.journal or {}
        for group, gone in _by_group(filter(None, journal.values())).items():
            self._sizes.update((record.cluster, -1) for record in gone if record.cluster)
            if settled := self._settled.get(group):
                settled.remove(record.id for record in gone)
                settled.compact()
                if not settled:
                    del self._settled[group]
        return _by_group(filter(None, map(kept.by_id.get, journal)))

    def _shrunk(self, ledger: Ledger) -> defaultdict[str, list[str]]:
        """The clusters that do not hold the records they were published with, by group."""
        sizes, self._sizes, held = self._sizes, {}, self.model.kept.by_cluster
        shrunk = defaultdict(list)
        for cluster, size in sizes.items():
            if cluster in held and len(held[cluster]) != size:
                shrunk[next(iter(held[cluster].values())).group].append(cluster)
        if emptied := [cluster for cluster in sizes if cluster not in held]:
            for cluster, event in ledger.clusters(emptied).items():
                shrunk[event.get("group", "")].append(cluster)
        return shrunk

    def _region(self, group: str, fresh: list[Record], shrunk: list[str]) -> list[Record]:
        """The records to cluster again: those that a change can affect, and the rest of their clusters."""
        kept = self.model.kept
        around = self._everything(group) if self.model.reach is None else self._neighbours(group, fresh)
        region = {record.id: record for record in (*fresh, *around)}
        for cluster in {*shrunk, *(record.cluster for record in region.values() if record.cluster)}:
            region.update(kept.by_cluster.get(cluster, {}))
        return in_arrival_order(region.values())

    def _everything(self, group: str) -> Iterator[Record]:
        if centers := self.model.groups.get(group):
            for born in centers.born[centers.live_slots()].tolist():
                yield from (
                    record for record in self.model.kept.of_canopy(born) if record.canopies[0] == born
                )

    def _neighbours(self, group: str, fresh: list[Record]) -> list[Record]:
        """The refined records that share a canopy with one of these.

        A canopy founded after one of them is found too, because its founder is among them.
        """
        model, settled = self.model, self._settled.get(group)
        if not (settled and fresh):
            return []
        slots = self._slots(group, {born for record in fresh for born in record.canopies})
        near = settled.search(model.groups[group].index.values(slots))
        return [model.kept.by_id[settled.ids[slot]] for slot in np.unique(near.slots).tolist()]

    def _partition(self, group: str, records: list[Record]) -> tuple[Sample, Partition]:
        model, centers = self.model, self.model.groups[group]
        sample = Sample([record.id for record in records], model.values_of(records), np.ones(len(records)))
        joined = centers.search(sample.values)
        if model.reach is None:
            return sample, self._partition_by_sample(group, sample, joined)
        settings = model.settings
        if settled := self._settled.get(group):
            # A threshold that follows the data must not be judged from only the records that changed.
            step = 1 + (len(settled) + len(records)) // _JUDGED
            judged = np.concatenate(
                [settled.index.values(settled.live_slots()[::step]), sample.values[::step]]
            )
            threshold = stopping_distance(model.space, settings, judged)
            settings = replace(settings, refine=replace(settings.refine, threshold=threshold))
        return sample, partition(centers, sample, joined, None, settings)

    def _announce(
        self, records: list[Record], values: Values, labels: Ints, ledger: Ledger
    ) -> tuple[list[str], list[ClusterEvent], list[Move]]:
        """The id of each part, the events, and the records that change cluster."""
        model, group = self.model, records[0].group
        sample = Sample([record.id for record in records], values, np.ones(len(records)))
        homes = self._slots(group, [record.canopies[0] for record in records])
        previous = [record.cluster for record in records]
        before = ledger.clusters(old) if (old := list(filter(None, dict.fromkeys(previous)))) else {}
        named, _, events = announce(
            model.groups[group], sample, homes, labels, previous, before, model.new_ids
        )
        self._sizes.update(zip(named.ids, np.bincount(labels).tolist(), strict=True))
        clusters = map(named.ids.__getitem__, labels.tolist())
        changes = zip(sample.ids, previous, clusters, strict=True)
        return named.ids, events, [(name, group, now) for name, was, now in changes if was != now]

    def _in_group(self, events: list[ClusterEvent], group: str) -> list[ClusterEvent]:
        return [event | {"group": group} for event in events] if self.model.grouped else events

    def _partition_by_sample(self, group: str, everything: Sample, joined: Neighbours) -> Partition:
        """Past the budget the method sees only some of each canopy, and its labeller places the rest."""
        model, centers = self.model, self.model.groups[group]
        homes = joined.slots[joined.starts[:-1]]
        counts = np.bincount(homes)
        level = sampling.water_level(counts, sampling.budget(model.shape))
        # Evenly spaced through each canopy's records, in case they drift.
        places = ranks(homes, np.argsort(homes, kind="stable"))
        chosen = places * level % counts[homes] < level
        rows, rest = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        weights = np.maximum(counts / level, 1)[homes[rows]]
        sample = Sample([everything.ids[row] for row in rows.tolist()], everything.values[rows], weights)
        parts = partition(
            centers, sample, take_rows(joined, rows), model.labellers.get(group), model.settings
        )
        labels = np.empty(len(homes), np.int64)
        labels[rows] = parts.labels
        if len(rest):
            numbering = parts.labeller(list(map(str, range(parts.labels.max() + 1))))
            labels[rest] = np.array(
                numbering.label(centers, everything.values[rest], take_rows(joined, rest))
            )
        return Partition(labels, parts.labeller, parts.report)

    def _index(self, group: str, records: list[Record]) -> None:
        model = self.model
        for start in range(0, len(records), _INDEXED_AT_ONCE):
            if group not in self._settled:
                self._settled[group] = Centers(model.space, model.shape.t1, model.shape.t2)
            some = records[start : start + _INDEXED_AT_ONCE]
            numbers = range(self._indexed, self._indexed + len(some))
            self._settled[group].insert([record.id for record in some], numbers, model.values_of(some))
            self._indexed = numbers.stop

    def _slots(self, group: str, born: Iterable[int]) -> Ints:
        canopies = map(self.model.names.__getitem__, born)
        return np.fromiter(map(self.model.groups[group].slot_of.__getitem__, canopies), np.int64)


def _by_group(records: Iterable[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.group].append(record)
    return groups
