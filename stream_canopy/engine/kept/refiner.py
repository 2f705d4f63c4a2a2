"""Refines the kept records, redoing as little as the method allows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from zlib import crc32

import msgspec
import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.engine.change import Ledger, Plan
from stream_canopy.engine.kept.base import HeldModel
from stream_canopy.engine.kept.parting import Parted, as_sample, part
from stream_canopy.engine.kept.plans import Move, Planner, changed_runs
from stream_canopy.engine.kept.records import Record, by_group, in_arrival_order
from stream_canopy.engine.kept.settled import Settled
from stream_canopy.refine.clusters import ClusterEvent, Report
from stream_canopy.refine.entry import announce
from stream_canopy.refine.events import Published, retirement
from stream_canopy.spaces.base import Ints, Values


@dataclass
class Memory:
    """Apart from the refiner, so that a model is in no cycle and is freed as soon as it is replaced."""

    settled: dict[str, Centers] = field(default_factory=dict)
    # The size last published for each cluster that may have lost a record since.
    sizes: dict[str, int] = field(default_factory=dict)


class Refiner:
    """The first works out what is left to do from the stored state. Later ones read the journal."""

    def __init__(self, model: HeldModel, memory: Memory) -> None:
        self.model, self._settled, self._sizes = model, Settled(model, memory.settled), memory.sizes
        refine = model.settings.refine
        judged_by = (refine.method, refine.clusters, refine.outside, refine.linkage, refine.threshold)
        self._recipe = crc32(msgspec.msgpack.encode((judged_by, refine.fields), order="sorted"))

    def plans(self, ledger: Ledger) -> Iterator[Plan]:
        """Each plan may be applied to this model before the next is asked for."""
        model, planner, version = self.model, Planner(), self.model.version
        fresh = self._catch_up(ledger) if model.kept.journal is None else self._read_journal()
        model.kept.journal = {}
        sizes, held = self._sizes, model.kept.by_cluster
        resized = [cluster for cluster, size in sizes.items() if len(held[cluster]) != size]
        shrunk = [cluster for cluster in resized if held[cluster]]
        emptied = ledger.clusters(sorted(cluster for cluster in resized if not held[cluster]))
        sizes.clear()
        stale = {None, *shrunk, *(record.cluster for record in fresh)}
        regions = self._regions(fresh, shrunk, emptied)
        # These have no records left, or were labelled for another method.
        unlabelled = [g for g in model.labellers if model.reach is not None or not model.centers_of(g)]
        planner.plan.labellers |= dict.fromkeys(unlabelled)
        for parted in part(model, self._settled, regions):
            yield from self._publish(parted, stale, ledger, planner)
        yield from planner.add(list(map(retirement, emptied.values())), [])
        if model.reach is not None:
            self._settled.add(fresh)
        if regions or emptied:
            planner.plan.moves |= {"refined": version, "recipe": self._recipe}
        yield planner.plan

    def conclude(self) -> Report:
        """Gives each record of a model that was never refined its cluster, and describes none."""
        model, report = self.model, Report()
        for parted in part(model, self._settled, by_group(in_arrival_order(model.kept.by_id.values()))):
            report.add(parted.report)
            ids = model.new_ids(int(parted.labels.max()) + 1)
            for record, label in zip(parted.records, parted.labels.tolist(), strict=True):
                model.kept.move(record, ids[label])
            model.labellers |= parted.labellers(ids)
        model.refined = model.version
        return report

    def _catch_up(self, ledger: Ledger) -> list[Record]:
        """The records that no refinement has seen."""
        model = self.model
        published = {cluster: event["size"] for cluster, event in ledger.clusters().items()}
        self._sizes |= dict.fromkeys(model.kept.by_cluster.held(), -1) | published
        refined = model.refined if model.recipe == self._recipe else 0
        records = model.kept.by_id.values()
        if model.reach is not None:
            self._settled.add(record for record in records if record.version <= refined and record.cluster)
        return [record for record in records if record.version > refined or not record.cluster]

    def _read_journal(self) -> list[Record]:
        """The records that changed since the last call."""
        kept = self.model.kept
        journal = kept.journal or {}
        gone = list(filter(None, journal.values()))
        if not gone:
            self._sizes.clear()
        self._sizes.update((record.cluster, -1) for record in gone if record.cluster)
        self._settled.remove(gone)
        return list(filter(None, map(kept.by_id.get, journal)))

    def _regions(
        self, fresh: list[Record], shrunk: list[str], emptied: Mapping[str, ClusterEvent]
    ) -> dict[str, list[Record]]:
        """The records to cluster again: those that a change can affect, and the rest of their clusters."""
        kept = self.model.kept
        if len(fresh) == len(kept.by_id):
            return by_group(in_arrival_order(fresh))
        changed = [*fresh, *chain.from_iterable(map(kept.by_cluster.__getitem__, shrunk))]
        if self.model.reach is None:
            groups = {record.group for record in changed} | {e.get("group", "") for e in emptied.values()}
            return by_group(in_arrival_order(chain.from_iterable(map(self._everything, groups))))
        region = {record.id: record for record in chain(changed, self._settled.beside(fresh))}
        for cluster in {record.cluster for record in region.values() if record.cluster}:
            region.update((record.id, record) for record in kept.by_cluster[cluster])
        return by_group(in_arrival_order(region.values()))

    def _everything(self, group: str) -> Iterator[Record]:
        centers = self.model.centers_of(group)
        for born in centers.born[centers.live_slots()].tolist():
            yield from (record for record in self.model.kept.by_canopy[born] if record.canopies[0] == born)

    def _publish(
        self, parted: Parted, stale: set[str | None], ledger: Ledger, planner: Planner
    ) -> Iterator[Plan]:
        """Describes the parts that are not just as they were, or that hold a record of a `stale` cluster."""
        planner.plan.report.add(parted.report)
        previous = [record.cluster for record in parted.records]
        ids = np.empty(parted.labels.max() + 1, object)
        ids[parted.labels] = previous
        for rows in changed_runs(parted.labels, previous, np.array([old in stale for old in previous])):
            own, labels = np.unique(parted.labels[rows], return_inverse=True)
            run = [parted.records[row] for row in rows.tolist()]
            ids[own], events, moves = self._announce(run, parted.values[rows], labels, ledger)
            yield from planner.add(events, moves)
        planner.plan.labellers |= parted.labellers(ids.tolist())

    def _announce(
        self, records: list[Record], values: Values, labels: Ints, ledger: Ledger
    ) -> tuple[list[str], list[ClusterEvent], list[Move]]:
        """The id of each part, the events, and the records that change cluster."""
        model, previous = self.model, [record.cluster for record in records]
        canopies, homes = model.as_slots(np.array([record.canopies[0] for record in records]))
        before = ledger.clusters(list(filter(None, dict.fromkeys(previous))))
        sample = as_sample(records, values)
        named, runs = announce(canopies, sample, homes, labels, previous, Published.of(before), model.new_ids)
        events = list(chain.from_iterable(runs))
        self._sizes.update(zip(named.ids, np.bincount(labels).tolist(), strict=True))
        clusters = list(map(named.ids.__getitem__, labels.tolist()))
        if model.grouped:
            group_of = dict(zip(previous + clusters, [record.group for record in records] * 2, strict=True))
            events = [event | {"group": group_of[event["cluster"]]} for event in events]
        changes = zip(records, clusters, strict=True)
        return named.ids, events, [(r.id, r.group, now) for r, now in changes if r.cluster != now]
