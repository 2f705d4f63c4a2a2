"""Refines the kept records, redoing as little as the method allows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from zlib import crc32

import msgspec
import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.engine import sampling
from stream_canopy.engine.change import Ledger, Plan
from stream_canopy.engine.kept.base import HeldModel
from stream_canopy.engine.kept.plans import Planner
from stream_canopy.engine.kept.records import Record, in_arrival_order
from stream_canopy.refine.clusters import ClusterEvent, Labeller, Partition, Report, Sample
from stream_canopy.refine.entry import announce, partition, retire
from stream_canopy.refine.pairs import ranks, take_rows
from stream_canopy.spaces.base import Ints, Neighbours, Values

_INDEXED_AT_ONCE = 50_000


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
        model, planner = self.model, Planner()
        version = model.version
        changed = self._catch_up(ledger) if model.kept.journal is None else self._read_journal()
        model.kept.journal = {}
        sizes, self._sizes, held = self._sizes, {}, model.kept.by_cluster
        shrunk = [cluster for cluster, size in sizes.items() if len(held.get(cluster, ())) != size]
        published = ledger.clusters(shrunk) if shrunk else {}
        stale = defaultdict(list)
        for cluster in shrunk:
            if cluster in held:
                stale[next(iter(held[cluster].values())).group].append(cluster)
            elif cluster in published:
                stale[published[cluster].get("group", "")].append(cluster)

        for group in sorted(changed.keys() | stale.keys()):
            fresh = changed.get(group, [])
            around = self._everything(group) if model.reach is None else self._neighbours(group, fresh)
            region = {record.id: record for record in (*fresh, *around)}
            clusters = {*stale[group], *(record.cluster for record in region.values() if record.cluster)}
            region.update(
                (record.id, record) for cluster in clusters for record in model.kept.of_cluster(cluster)
            )
            before = ledger.clusters(sorted(clusters)) if clusters else {}
            records = in_arrival_order(region.values())
            events, labels, labeller = self._refine(group, records, before, planner.plan.report)
            if model.grouped:
                for event in events:
                    event["group"] = group
            yield from planner.add(events, records, labels)
            if labeller or group in model.labellers:
                planner.plan.labellers[group] = labeller
        yield planner.finish({"refined": version, "recipe": self._recipe} if changed or stale else {})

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
                for start in range(0, len(own), _INDEXED_AT_ONCE):
                    some = own[start : start + _INDEXED_AT_ONCE]
                    self._index(group, [record.id for record in some], model.values_of(some))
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

    def _refine(
        self, group: str, records: list[Record], before: dict[str, ClusterEvent], report: Report
    ) -> tuple[list[ClusterEvent], list[str], Labeller | None]:
        """The events, each record's cluster, and a labeller if the method needs one."""
        model = self.model
        if not records:
            return retire(before).events, [], None
        centers = model.groups[group]
        sample = Sample([record.id for record in records], model.values_of(records), np.ones(len(records)))
        joined = centers.search(sample.values)
        if model.reach is None:
            parts = self._partition_by_sample(group, sample, joined)
        else:
            parts = partition(centers, sample, joined, None, model.settings)
            settled = self._settled[group].slot_of if group in self._settled else ()
            rows = [row for row, name in enumerate(sample.ids) if name not in settled]
            self._index(group, [sample.ids[row] for row in rows], sample.values[rows])
        report.add(parts.report)
        homes = self._slots(group, [record.canopies[0] for record in records])
        previous = [record.cluster for record in records]
        named, _, events = announce(centers, sample, homes, parts.labels, previous, before, model.new_ids)
        self._sizes.update(zip(named.ids, np.bincount(parts.labels).tolist(), strict=True))
        labeller = parts.labeller(named.ids) if model.reach is None else None
        return events, [named.ids[part] for part in parts.labels.tolist()], labeller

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

    def _index(self, group: str, ids: list[str], values: Values) -> None:
        if ids:
            if group not in self._settled:
                self._settled[group] = Centers(self.model.space, self.model.shape.t1, self.model.shape.t2)
            self._settled[group].insert(ids, range(self._indexed, self._indexed + len(ids)), values)
            self._indexed += len(ids)

    def _slots(self, group: str, born: Iterable[int]) -> Ints:
        canopies = map(self.model.names.__getitem__, born)
        return np.fromiter(map(self.model.groups[group].slot_of.__getitem__, canopies), np.int64)


def _by_group(records: Iterable[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.group].append(record)
    return groups
