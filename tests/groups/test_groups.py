"""Many groups at once give the answers that each gives alone."""

import weakref
from collections import Counter

import numpy as np
import pytest

from benchmarks.log_lines import log_lines
from benchmarks.people import people
from stream_canopy import config
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import settle
from stream_canopy.service import jobs
from stream_canopy.spaces.documents import Documents
from tests.service.harness import Rig

COUNT = 900
GRID = {"canopy.t1": 3, "canopy.t2": 2}


def grid():
    """Full of ties, repeats and overlaps."""
    return [{"vector": row} for row in np.random.default_rng(0).integers(12, size=(COUNT, 2)).tolist()]


KINDS = {
    "kmeans": (grid, GRID | {"refine.clusters": 4}),
    "merging": (grid, GRID | {"refine.method": "agglomerative", "refine.threshold": 1.5}),
    "log": (lambda: [{"text": line} for line in log_lines(COUNT, 12)[0]], {"input.kind": "log"}),
    "record": (lambda: people(60)[0] * 15, {"input.kind": "record"}),
}


def prepared(kind, more=None):
    rows, given = KINDS[kind][0](), KINDS[kind][1] | (more or {})
    shape = settle(config.build(given | {"input.group_by": "group"}), Documents(rows))
    # One group is too large for a pool.
    groups = [f"g{max(0, number)}" for number in np.random.default_rng(1).integers(-7, 20, COUNT).tolist()]
    values = shape.space.read(Documents(rows))[0]
    return shape, Batch(list(map(str, range(COUNT))), values, np.zeros(COUNT), groups)


def story(shape, batch):
    """What each record is told before and after a refinement, with ids numbered within its group."""
    local, told, numbers, half = LocalModel(shape), {}, {}, np.array(batch.ids, int) < COUNT // 2

    def number(group, name):
        return name and (own := numbers.setdefault(group, {})).setdefault(name, len(own) + 1)

    for rows in (half, ~half):
        said = local.learn(batch.take(np.flatnonzero(rows)))
        for at, (name, group) in enumerate(zip(said.ids, said.groups, strict=True)):
            named = [*said.canopies[said.starts[at] : said.starts[at + 1]], said.clusters[at]]
            told[name] = [[number(group, one) for one in named], said.spawned[at], repr(said.distance[at])]
        local.refine()
    matches = local.model.match(batch.values, batch.groups)
    for name, group, match in zip(batch.ids, batch.groups, matches, strict=True):
        event = local.clusters()[match.cluster]
        told[name] += [match.distances, number(group, match.cluster), event["size"], event["group"]]
    return told


@pytest.mark.parametrize("kind", KINDS)
def test_groups_together_are_told_what_each_is_told_alone(kind):
    shape, batch = prepared(kind)
    alone = {}
    for group in set(batch.groups):
        alone |= story(shape, batch.take(np.flatnonzero(np.array(batch.groups) == group)))
    assert story(shape, batch) == alone


def sizes_by_group(clusters):
    sizes = Counter()
    for event in clusters.values():
        sizes[event["group"]] += event["size"]
    return sizes


def test_groups_that_wait_for_their_turn_still_have_true_sizes():
    # Clusters divide the canopies' small samples, so their sizes need rounding.
    shape, batch = prepared("kmeans", {"canopy.t1": 30, "canopy.t2": 30, "refine.sample": 17})
    local = LocalModel(shape)
    local.learn(batch)
    local.refine()
    fitted = []
    for news in (True, False, False):
        if news:
            local.learn(batch)
        plans = list(local.model.refine(local, 0, turns=7))
        for plan in plans:
            local._record(local.model.apply(plan))
        fitted.append([group for plan in plans for group in plan.labellers])
        assert sizes_by_group(local.clusters()) == Counter(batch.groups * 2)
        assert plans[-1].unfinished == (sum(map(len, fitted)) < 20)
    assert "g0" in fitted[0] and 7 <= len(fitted[0]) < 20
    assert sorted(group for groups in fitted for group in groups) == sorted(set(batch.groups))


def test_a_worker_is_not_idle_until_every_group_has_had_its_turn(redis_server, monkeypatch):
    monkeypatch.setattr(jobs, "_GROUPS_AT_ONCE", 1)
    given = GRID | {"input.group_by": "group", "refine.method": "agglomerative", "refine.threshold": 0.5}
    model = Rig(redis_server.url, "turns", given | {"canopy.warmup": 1})
    for place in (0, 1):
        model.send([{"vector": [place], "group": group} for group in "abcd"])
        model.run()
    assert sorted(event["group"] for event in model.clusters().values()) == list("aabbccdd")


def test_one_worker_serves_ten_thousand_groups(redis_server):
    given = GRID | {"input.group_by": "group", "input.mode": "upsert", "refine.method": "agglomerative"}
    model = Rig(redis_server.url, "many-groups", given | {"refine.threshold": 1.5, "canopy.warmup": 1})
    model.send({"vector": [place], "group": f"g{n}"} for place in (0, 9, 1) for n in range(10_000))
    model.run()
    found = {(event["group"], *event["center"], event["size"]) for event in model.clusters().values()}
    assert found == {(f"g{n}", *cluster) for n in range(10_000) for cluster in ((0.5, 2), (9, 1))}
    assert len(model.centers()) == 20_000


@pytest.mark.parametrize("kind", ["kmeans", "record"])
def test_a_model_that_is_replaced_is_freed_without_the_garbage_collector(kind):
    shape, batch = prepared(kind)
    local = LocalModel(shape)
    local.learn(batch.take(np.arange(50)))
    local.refine()
    model = weakref.ref(local.model)
    del local.model
    assert model() is None
