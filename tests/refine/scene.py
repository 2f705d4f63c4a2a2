"""A few canopies and their clusters, refined again and again as the daemon does it."""

import itertools
import json
from collections import ChainMap
from types import SimpleNamespace

import msgspec
import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.canopy.rule import assign
from stream_canopy.config import Settings
from stream_canopy.engine.outcomes import Outcomes
from stream_canopy.refine.clusters import Sample, is_live
from stream_canopy.refine.entry import refine_sample, unpack_labeller
from stream_canopy.refine.events import Published
from stream_canopy.spaces import space_type, with_defaults
from stream_canopy.spaces.documents import Documents


def vector_space(dimensions, **refine):
    settings = with_defaults(msgspec.convert({"refine": {"method": "agglomerative", **refine}}, Settings))
    kind = space_type(settings)
    return kind(settings, kind.settle(settings, Documents([{"vector": [1.0] * dimensions}])))


def counting_ids(prefix):
    numbers = itertools.count()
    return lambda count: [f"{prefix}{next(numbers)}" for _ in range(count)]


def as_rows(points):
    points = np.array(points, np.float64)
    return points[:, None] if points.ndim == 1 else points


def sample_of(points, weights=None, ids=None):
    weights = np.ones(len(points)) if weights is None else np.array(weights, np.float64)
    return Sample(ids or [f"r{row}" for row in range(len(points))], as_rows(points), weights)


def same_parts(labels, expected):
    pairs = set(zip(labels, expected, strict=True))
    return len(pairs) == len(set(labels)) == len(set(expected))


class Scene:
    def __init__(self, t1, t2, dimensions=1, **refine):
        self.space = vector_space(dimensions, **refine)
        self.centers = Centers(self.space, t1, t2)
        self.canopy_ids, self.cluster_ids = counting_ids("c"), counting_ids("k")
        self.clusters, self.labeller, self.topic = {}, None, []

    def learn(self, points):
        centers = self.centers
        founded = len(assign(self.space, centers.index, as_rows(points), centers.t1, centers.t2).founders)
        centers.name(self.canopy_ids(founded), len(centers.ids) + np.arange(founded))
        return self

    def refine(self, points, weights=None, ids=None, previous=None):
        """The clusters and the labeller go through their stored forms."""
        sample, settings, outcomes = sample_of(points, weights, ids), self.space.settings, Outcomes()
        outcomes.add("", refine_sample(self.centers, sample, self.labeller, settings, previous))
        model = SimpleNamespace(settings=settings, new_ids=self.cluster_ids, as_slots=self._as_slots)
        sizes, read = Published.of(self.clusters)
        plans = list(outcomes.plans(model, {"": sizes}, read))
        events, labeller = [event for plan in plans for event in plan.events], plans[0].labellers[""]
        latest = self.clusters | {event["cluster"]: event for event in json.loads(json.dumps(events))}
        self.clusters = {cluster: event for cluster, event in latest.items() if is_live(event)}
        self.labeller = labeller and unpack_labeller(labeller.pack())
        self.topic += events
        merged = ChainMap(*(plan.merged for plan in plans))
        return SimpleNamespace(
            clusters=self.clusters, events=events, merged=merged, labeller=labeller, report=plans[0].report
        )

    def _as_slots(self, born):
        return self.centers, np.searchsorted(self.centers.born[: len(self.centers.ids)], born)

    def show(self, points, weights=None):
        return self.learn(points).refine(points, weights)

    def label(self, points):
        rows = as_rows(points)
        if not self.labeller:
            return [None] * len(rows)
        return self.labeller.label(self.centers, rows, self.centers.search(rows))
