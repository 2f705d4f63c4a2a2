"""A model that holds its records, and what it can tell from them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

import numpy as np

from stream_canopy.canopy.centers import NewIds
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Patch
from stream_canopy.engine.kept.records import Record, Records, in_arrival_order, pack_row, unpack_row
from stream_canopy.engine.model import Model
from stream_canopy.engine.shape import Shape
from stream_canopy.refine.agglomerative import stopping_distance
from stream_canopy.refine.clusters import Report
from stream_canopy.refine.pairs import Meter
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Neighbours, Space, Values

_COMPARED_IN_A_QUERY = 1024
_BATCH = 10_000
_UNPACKED_AT_ONCE = 2_000  # values, which take several times their size on the way


class HeldModel(Model):
    """Its marks are `version`, the number of the latest assignment; `refined`, the version that the clusters
    were made at; and `recipe`, a hash of the settings they were made with.
    """

    def __init__(self, shape: Shape, new_ids: NewIds) -> None:
        super().__init__(shape, new_ids)
        self.kept, self.grouped = Records(), bool(self.settings.input.group_by)
        self.version = self.refined = self.recipe = 0
        self._caches_values = self.space.unpack([]).dtype == object
        # Merging up to a distance is local: a change touches only nearby clusters, and the kept records
        # can stand in for a labeller. With any other method this is None.
        refine = self.settings.refine
        local = refine.method == "agglomerative" and refine.clusters == "auto"
        local &= type(self.space).alike is Space.alike  # which records are alike depends on all of them
        self.reach = stopping_distance(self.space, self.settings) if local else None

    def restore(self, patch: Patch) -> None:
        self.version, self.refined, self.recipe = (
            patch.marks.get(mark, 0) for mark in ("version", "refined", "recipe")
        )
        kept, arrived = self.kept, []
        while patch.kept:  # each row is freed as it is read, since there may be a million
            name, row = patch.kept.popitem()
            old, cluster = kept.by_id.get(name), patch.cluster_of.pop(name, None)
            if old is not None and pack_row(old) == row:
                kept.move(old, cluster)
                continue
            if old is not None:
                kept.release(old)
            if row is not None:
                record = unpack_row(row)
                record.id, record.cluster = name, cluster
                arrived.append(record)
        patch.kept, patch.cluster_of = {}, {}
        for record in in_arrival_order(arrived):
            kept.hold(record)
        super().restore(patch)

    def clusters_of(self, batch: Batch) -> list[str | None]:
        return [record.cluster if record else None for record in map(self.kept.by_id.get, batch.ids)]

    def members(self, cluster: str) -> list[tuple[str, object]]:
        """The id and plain value of each record of a cluster, oldest first."""
        records = in_arrival_order(self.kept.by_cluster[cluster])
        values = self.space.plain(self.values_of(records)) if records else []
        return [(record.id, value) for record, value in zip(records, values, strict=True)]

    def records(self) -> Iterator[Batch]:
        """Every live record, oldest first."""
        records = in_arrival_order(self.kept.by_id.values())
        for start in range(0, len(records), _BATCH):
            some = records[start : start + _BATCH]
            groups = [record.group for record in some] if self.grouped else None
            times = np.array([record.time for record in some])
            yield Batch([record.id for record in some], self.values_of(some), times, groups)

    def locate(
        self, values: Values, groups: Sequence[str] | None = None
    ) -> tuple[Neighbours, list[str | None]]:
        if self.reach is None:
            return super().locate(values, groups)
        near = self.search(values, groups)
        born, rows = near.slots.tolist(), pairwise(near.starts.tolist())
        witnesses = [self.witnesses(born[start:end], _COMPARED_IN_A_QUERY) for start, end in rows]
        return near, [record.cluster if record else None for record in self.nearest(values, witnesses)]

    def shares(self, values: Values, groups: Sequence[str] | None = None) -> list[dict[str, float]]:
        if self.reach is None:
            return super().shares(values, groups)
        return [{match.cluster: 1.0} if match.cluster else {} for match in self.match(values, groups)]

    def witnesses(self, canopies: Iterable[int], most: int) -> list[Record]:
        """Those of the first records of these canopies that a refinement has seen."""
        members = islice(chain.from_iterable(map(self.kept.by_canopy.__getitem__, canopies)), most)
        return [record for record in members if record.order <= self.refined and record.cluster]

    def nearest(self, values: Values, witnesses: Sequence[Sequence[Record]]) -> list[Record | None]:
        """For each value the nearest of its witnesses, if that is within reach."""
        found: list[Record | None] = [None] * len(values)
        counts = np.fromiter(map(len, witnesses), np.int64, len(values))
        if not len(rows := np.flatnonzero(counts)):
            return found
        called = list(chain.from_iterable(witnesses))
        versions = np.array([record.version for record in called])
        _, firsts, places = np.unique(versions, return_index=True, return_inverse=True)
        distinct = [called[first] for first in firsts.tolist()]
        meter = Meter(self.space, np.concatenate([self.values_of(distinct), values[rows]]), Report())
        candidates = Lists(np.append(0, np.cumsum(counts)), places)
        nearest, distances = meter.nearest(len(distinct) + np.arange(len(rows)), rows, candidates)
        close = distances < (self.reach or 0)
        for row, place in zip(rows[close].tolist(), nearest[close].tolist(), strict=True):
            found[row] = distinct[place]
        return found

    def values_of(self, records: Sequence[Record]) -> Values:
        if not self._caches_values:
            return self.space.unpack([record.value for record in records])
        missing = [record for record in records if record.unpacked is None]
        for start in range(0, len(missing), _UNPACKED_AT_ONCE):
            some = missing[start : start + _UNPACKED_AT_ONCE]
            for record, value in zip(some, self.space.unpack([own.value for own in some]), strict=True):
                record.unpacked = value
        return np.fromiter((record.unpacked for record in records), object, len(records))

    def _unpack_centers(self, born: Sequence[int], packed: Sequence[bytes]) -> Values:
        """A center shares its founder's value, which is then made and held once."""
        pairs = zip(map(self.kept.founder, born), packed, strict=True)
        return self.values_of([founder or Record("", center, 0) for founder, center in pairs])
