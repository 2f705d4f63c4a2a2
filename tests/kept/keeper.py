"""A plain reference for upsert mode, and dictionaries that store a model's changes as Redis does."""

import json
import math
from collections import Counter

import msgspec
import numpy as np

from stream_canopy.config import Settings
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Patch, Plan, StoredCanopy
from stream_canopy.engine.kept import KeptModel
from stream_canopy.engine.shape import settle
from stream_canopy.refine.clusters import is_live
from stream_canopy.refine.entry import unpack_labeller
from stream_canopy.spaces.documents import Documents
from tests.refine.scene import counting_ids


class Reference:
    """One record at a time. An operation is (id, group, point), and a point of None deletes."""

    def __init__(self, t1, t2):
        self.t1, self.t2 = t1, t2
        self.canopies = {}  # id -> group, center, founder
        self.records = {}  # id -> group, point, canopies; in the order that the values arrived
        self.said, self.founded = [], 0

    def apply(self, name, group, point):
        old = self.records.get(name)
        if old and old[:2] == (group, point):
            return self.place(name, group, point, "assigned")
        if old:
            del self.records[name]
            if point is None:
                self.said.append((name, "deleted", [], False, None))
            for canopy in [canopy for canopy, held in self.canopies.items() if held[2] == name]:
                del self.canopies[canopy]
                members = [(member, *held[:2]) for member, held in self.records.items() if canopy in held[2]]
                for member in members if len(members) <= 32 else members[::-1]:
                    self.place(*member, "reassigned")
        return None if point is None else self.place(name, group, point, "assigned")

    def place(self, name, group, point, event):
        apart = {c: math.dist(point, held[1]) for c, held in self.canopies.items() if held[0] == group}
        joined = sorted((canopy for canopy in apart if apart[canopy] < self.t1), key=apart.get)
        distance = apart[joined[0]] if joined else None
        if spawned := distance is None or distance >= self.t2:
            joined.insert(0, f"c{self.founded}")
            self.canopies[joined[0]], self.founded = (group, point, name), self.founded + 1
        self.records[name] = (group, point, joined)
        self.said.append((name, event, joined, spawned, distance))

    def counts(self):
        return Counter(joined[0] for _, _, joined in self.records.values())

    def members(self):
        return Counter(canopy for _, _, joined in self.records.values() for canopy in joined)


def vector_shape(t1, t2, grouped=False, **refine):
    given = {
        "input": {"mode": "upsert", "group_by": "group" if grouped else None},
        "canopy": {"t1": t1, "t2": t2},
        "refine": {"method": "agglomerative", **refine},
    }
    return settle(msgspec.convert(given, Settings), Documents([{"vector": [1.0]}, {"vector": [2.0]}]))


def messages(assignments):
    if assignments is None:
        return []
    starts = assignments.starts.tolist()
    return [
        {
            "id": name,
            "event": assignments.events[at],
            "canopies": assignments.canopies[starts[at] : starts[at + 1]],
            "spawned": bool(assignments.spawned[at]),
            "distance": None if np.isnan(assignments.distance[at]) else float(assignments.distance[at]),
            "cluster": assignments.clusters[at],
            "version": assignments.versions[at],
            "group": assignments.groups[at] if assignments.groups else "",
        }
        for at, name in enumerate(assignments.ids)
    ]


class Keeper:
    """A worker and a refiner, which know of each other only through what is stored."""

    def __init__(self, shape):
        self.shape, self.canopy_ids, self.cluster_ids = shape, counting_ids("c"), counting_ids("k")
        self.canopies, self.labellers, self.kept, self.cluster_of, self.marks = {}, {}, {}, {}, {}
        self.live, self.counts, self.members, self.records = {}, Counter(), Counter(), 0
        self.said, self.topic, self.changes = [], [], []
        self.restart()

    def restart(self):
        self.worker, self.refiner = self.load(self.canopy_ids), self.load(self.cluster_ids)
        self.changes = []

    def load(self, new_ids=None):
        model = KeptModel(self.shape, new_ids)
        model.restore(self.patch(self.canopies, sorted(self.kept)))
        return model

    def patch(self, canopies, records):
        return Patch(
            {canopy: self.canopies.get(canopy) for canopy in canopies},
            dict(self.labellers),
            {name: self.kept.get(name) for name in records},
            {name: self.cluster_of.get(name) for name in records},
            dict(self.marks),
        )

    def patch_for(self, changes):
        founded = [canopy for change in changes if change.founded for canopy in change.founded.canopies]
        retired = [canopy for change in changes for canopy in change.retired]
        records = [name for change in changes for name in (*change.kept, *change.cluster_of)]
        return self.patch(founded + retired, records)

    def batch(self, operations):
        names, groups, points = zip(*operations, strict=True)
        values = np.array([point for point in points if point is not None], np.float64).reshape(-1, 1)
        deleted = np.array([point is None for point in points])
        groups = ["" if point is None else group for group, point in zip(groups, points, strict=True)]
        grouped = self.shape.settings.input.group_by
        times = np.zeros(len(names))
        return Batch(
            list(names), values, times, groups if grouped else None, deleted if deleted.any() else None
        )

    def learn(self, operations):
        return self.store(self.worker.learn(self.batch(operations)))

    def put(self, **places):
        """Ungrouped records on a line."""
        return self.learn([(name, "", None if x is None else (x,)) for name, x in places.items()])

    def plan(self):
        self.refiner.restore(self.patch_for(self.changes))
        self.changes = []
        return list(self.refiner.refine(self, 0.0))

    def apply(self, plans):
        said, events = len(self.said), len(self.topic)
        for plan in plans:
            sent = msgspec.msgpack.decode(msgspec.msgpack.encode([plan.events, plan.merged, plan.moves]))
            packed = {group: labeller and labeller.pack() for group, labeller in plan.labellers.items()}
            self.labellers |= packed
            labellers = {group: labeller and unpack_labeller(labeller) for group, labeller in packed.items()}
            self.store(self.worker.apply(Plan(sent[0], sent[1], labellers, sent[2])))
        return self.topic[events:], self.said[said:]

    def refine(self):
        return self.apply(self.plan())

    def clusters(self, ids=None):
        return {name: json.loads(self.live[name]) for name in self.live if ids is None or name in ids}

    def store(self, change):
        self.changes.append(change)
        for canopy in change.retired:
            del self.canopies[canopy], self.counts[canopy], self.members[canopy]
        if founded := change.founded:
            rows = zip(
                founded.groups, founded.born.tolist(), self.shape.space.pack(founded.values), strict=True
            )
            self.canopies.update(zip(founded.canopies, map(StoredCanopy._make, rows), strict=True))
        if tally := change.tally:
            self.counts.update(dict(zip(tally.canopies, tally.counts.tolist(), strict=True)))
            self.members.update(dict(zip(tally.canopies, tally.members.tolist(), strict=True)))
        live = {event["cluster"]: json.dumps(event) if is_live(event) else None for event in change.events}
        for stored, changed in (
            (self.kept, change.kept),
            (self.cluster_of, change.cluster_of),
            (self.live, live),
        ):
            stored.update(changed)
            for gone in [key for key, value in changed.items() if value is None]:
                del stored[gone]
        self.marks |= change.marks
        self.records += change.records
        self.topic += change.events
        self.said += (said := messages(change.assignments))
        return said
