import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_canopy.spaces.dense import choice, exact, threads
from stream_canopy.spaces.dense import index as dense_index
from stream_canopy.spaces.dense.geometry import METRICS
from stream_canopy.spaces.dense.lens import Lens
from stream_canopy.spaces.dense.scan import Scan
from stream_canopy.spaces.dense.tree import Tree
from stream_canopy.spaces.neighbours import sort_rows
from tests.dense.spaces import rows_of, space_for
from tests.reference import distances

SHAPES = {
    "noise": lambda random, size: random.normal(size=size),
    "grid": lambda random, size: random.integers(1, 4, size).astype(float),
    "far from zero": lambda random, size: 1e9 + random.normal(size=size),
    "heavy tails": lambda random, size: random.standard_cauchy(size) ** 3,
    "sorted line": lambda random, size: np.cumsum(random.random(size), axis=0),
    "islands": lambda random, size: random.normal(size=size) + 1e7 * random.integers(3, size=(size[0], 1)),
    "huge": lambda random, size: random.normal(size=size) * 1e60,
    "tiny": lambda random, size: random.normal(size=size) * 1e-60,
    "one outlier in ten": lambda random, size: (
        random.normal(size=size) * np.where(random.random((size[0], 1)) < 0.1, 1e70, 1)
    ),
    "all equal": lambda random, size: np.ones(size),
}


def reference(centers, values, radius, metric="euclidean", removed=()):
    rows = []
    for value in values:
        apart = distances(centers, value, metric)
        apart[list(removed)] = np.inf
        rows.append(sorted(np.flatnonzero(apart < radius).tolist(), key=apart.__getitem__))
    return rows


def filled(centers, metric="euclidean"):
    index = space_for(centers.shape[1], metric).index()
    index.add(centers)
    return index


@settings(max_examples=400)
@given(
    st.integers(0, 2**32),
    st.sampled_from(list(SHAPES)),
    st.sampled_from(["euclidean", "cosine", "manhattan"]),
    st.sampled_from([1, 2, 7, 16, 33, 130]),
    st.sampled_from([0, 0.3, 1]),
    st.booleans(),
)
def test_no_sieve_loses_a_center_just_inside_the_radius(seed, shape, metric, dimensions, turn, boxes):
    random, code = np.random.default_rng(seed), METRICS[metric]
    points = SHAPES[shape](random, (340, dimensions))
    centers, records = points[:300], points[300:]
    apart = exact.matrix(code, records, centers)
    lens = Lens.plain(code, centers[:50], np.median(apart.min(axis=1)))
    if turn:
        lens = lens.turned(centers[:100], max(1, int(turn * dimensions)))
    sieve = Tree(lens) if boxes else Scan(lens, centers[:50])
    for size in [*np.sort(random.integers(1, 300, 6)), 300]:
        sieve.follow(centers[:size], int(random.integers(300)))
    for record, own in zip(records, apart, strict=True):
        radius = np.nextafter(np.sort(own)[random.integers(5)], np.inf)
        slots = sieve.candidates(*lens.sketch(record[None], radius)).slots.tolist()
        assert set(np.flatnonzero(own < radius)) <= set(slots) <= set(range(300))
        assert len(set(slots)) == len(slots)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_a_changing_index_agrees_with_the_reference(shape, metric, monkeypatch):
    monkeypatch.setattr(choice, "choosing_work", lambda *_: 0)
    random = np.random.default_rng(1)
    points = SHAPES[shape](random, (1500, 11))
    index, removed = space_for(11, metric).index(), []
    for end in (1, 40, 41, 700, 705, 1500):
        index.add(points[len(index) : end])
        index.remove(gone := random.integers(end, size=end // 20))
        removed += gone.tolist()
        values = points[random.integers(1500, size=30)]
        radius = np.quantile(distances(points, values[0], metric), 0.03) or 1e-3
        assert rows_of(index.search(values, radius)) == reference(
            points[:end], values, radius, metric, removed
        )


@pytest.mark.parametrize("radius", [0.5, 30.0, 2e4, 2.1e7, np.inf])
def test_haversine_holds_at_the_poles_and_the_date_line(radius):
    random = np.random.default_rng(2)
    spots = np.array([[89.9999, 0], [0, 179.9999], [0, -179.9999], [-33, 151], [-89.9, 300]])
    places = spots[random.integers(5, size=700)] + random.uniform(-1e-4, 1e-4, (700, 2))
    found = filled(places[:600], "haversine").search(places[600:], radius)
    wanted = reference(places[:600], places[600:], radius, "haversine")
    assert list(map(sorted, rows_of(found))) == list(map(sorted, wanted))
    apart = [
        distances(places[row], place, "haversine") for row, place in zip(wanted, places[600:], strict=True)
    ]
    assert np.allclose(found.distances, np.concatenate(apart), rtol=1e-8, atol=1e-6)


@pytest.mark.parametrize(("span", "kind", "widest"), [(3, Tree, 16), (96, Scan, 96)])
def test_the_sieve_suits_the_data_and_leaves_few_candidates(span, kind, widest):
    random = np.random.default_rng(3)
    points = random.normal(size=(7000, span)) @ np.linalg.qr(random.normal(size=(96, span)))[0].T
    centers, values = points[:5000], points[5000:]
    radius = np.sort(distances(centers, values[0]))[3]
    index = filled(centers)
    found = index.search(values, radius)
    assert rows_of(found)[-20:] == reference(centers, values[-20:], radius)
    sieve = index._sieve
    assert isinstance(sieve, kind)
    assert sieve.lens.width <= widest
    assert len(sieve.candidates(*sieve.lens.sketch(values, radius)).slots) < 1.2 * len(found.slots)


def test_a_tree_fed_in_order_stays_shallow_to_search():
    line = np.arange(60_000.0)[:, None]
    tree = Tree(Lens.plain(exact.EUCLIDEAN, line[:10], 1.0))
    for size in range(100, len(line) + 1, 100):
        tree.follow(line[:size], 1)
    assert tree.candidates(*tree.lens.sketch(line[::600].copy(), 1.0)).work < 100 * 1000


def test_a_settled_tree_sorts_in_its_last_few_centers():
    points = np.random.default_rng(0).random((1060, 3))
    lens = Lens.plain(exact.EUCLIDEAN, points, 0.01)
    grown, whole = Tree(lens), Tree(lens)
    for size, rows in ((1000, 0), (1060, 0), (1060, 100_000)):
        grown.follow(points[:size], rows)
    whole.follow(points, 0)
    work, least = (tree.candidates(*lens.sketch(points, 0.01)).work for tree in (grown, whole))
    assert work < 1.1 * least


def test_threads_give_the_same_answer(monkeypatch):
    points = np.random.default_rng(4).random((6000, 4))
    alone = filled(points[:1000]).search(points[1000:], 0.2)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    monkeypatch.setattr(dense_index, "_WORTH_A_THREAD", 1)
    index = filled(points[:1000])
    with ThreadPoolExecutor(2) as callers:
        for shared in callers.map(lambda _: index.search(points[1000:], 0.2), range(4)):
            assert all(map(np.array_equal, alone, shared))


@pytest.mark.parametrize(("asked", "count"), [("", 4), ("2", 2), ("3,1", 3), ("64", 4), ("0", 1), ("x", 4)])
def test_threads_follow_the_environment_and_the_affinity(asked, count, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert threads.thread_count() == count


def test_a_pickled_index_keeps_its_slots_and_removals():
    points = np.random.default_rng(5).random((500, 3))
    index = filled(points)
    index.remove(np.array([0, 7]))
    found = pickle.loads(pickle.dumps(index)).search(points[:50], 0.2)
    assert rows_of(found) == reference(points, points[:50], 0.2, removed=[0, 7])


def test_any_layout_of_array_is_searched_alike():
    points = np.random.default_rng(6).random((400, 6)).astype(np.float32).astype(np.float64)
    frozen = np.frombuffer(points.tobytes()).reshape(points.shape)
    wanted = reference(points, points, 0.4)
    for values in (frozen, np.asfortranarray(points), points.astype(np.float32)):
        assert rows_of(filled(values).search(values, 0.4)) == wanted


def test_rows_of_another_length_never_reach_a_kernel():
    with pytest.raises(ValueError, match="rows of 2 numbers"):
        filled(np.ones((3, 2))).search(np.ones((1, 9)), 1)


def test_empty_searches_find_nothing():
    assert rows_of(space_for(2).index().search(np.ones((2, 2)), 1)) == [[], []]
    assert rows_of(filled(np.ones((3, 2))).search(np.empty((0, 2)), 1)) == []


@given(st.lists(st.lists(st.sampled_from([0, 1e-300, 0.5, 0.51, 3, 1e150]), max_size=90), max_size=4))
def test_rows_sort_by_distance_and_then_slot(rows):
    rows = [[(apart, slot * 37 % 101) for slot, apart in enumerate(row)] for row in rows]
    apart = np.array([apart for row in rows for apart, _ in row], np.float64)
    slots = np.array([slot for row in rows for _, slot in row], np.int64)
    sort_rows(np.cumsum([0, *map(len, rows)]), slots, apart, 90)
    assert list(zip(apart, slots, strict=True)) == [pair for row in rows for pair in sorted(row)]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("unit", [1, 1e30])
def test_float32_rows_get_the_very_distances_of_their_float64_values(metric, unit):
    points = (np.random.default_rng(4).normal(size=(900, 19)) * unit).astype(np.float32)
    index, wide = filled(points[:600], metric), points.astype(np.float64)
    radius = np.quantile(distances(wide[:600], wide[-1], metric), 0.02)
    narrow, wanted = index.search(points[600:], radius), index.search(wide[600:], radius)
    assert len(wanted.slots) > 300 and all(map(np.array_equal, narrow, wanted))
