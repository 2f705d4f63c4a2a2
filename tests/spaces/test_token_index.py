"""The inverted index against a plain reference."""

import math
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_canopy.spaces.tokens import index as index_module
from stream_canopy.spaces.tokens.index import TokenIndex
from stream_canopy.spaces.tokens.rows import METRICS, Rows, starts_of
from stream_canopy.spaces.tokens.space import objects


def to_rows(values):
    entries = [entry for value in values for entry in sorted(value.items())]
    starts = starts_of(np.array([len(value) for value in values], np.int64))
    return Rows.of(starts, [token for token, _ in entries], [weight for _, weight in entries])


def add_up(terms):
    total = 0.0
    for term in terms:
        total += term
    return total


def reference(metric, ours, theirs):
    pairs = [(ours.get(token, 0.0), theirs.get(token, 0.0)) for token in sorted(ours | theirs)]
    if metric == "euclidean":
        return math.sqrt(add_up((x - y) * (x - y) for x, y in pairs))
    if metric == "manhattan":
        return add_up(abs(x - y) for x, y in pairs)
    if not ours or not theirs:
        return float(ours != theirs)
    if metric == "jaccard":
        shared = add_up(map(min, pairs))
        union = add_up(x for x, _ in pairs) + add_up(y for _, y in pairs) - shared
        return max(0.0, (union - shared) / union)
    lengths = math.sqrt(add_up(x * x for x, _ in pairs) * add_up(y * y for _, y in pairs))
    return max(0.0, 1 - add_up(x * y for x, y in pairs) / lengths)


def check(index, metric, centers, queries, radius, removed=()):
    found = index.search(objects(queries), radius)
    for query, start, end in zip(queries, found.starts, found.starts[1:], strict=False):
        every = sorted((reference(metric, query, center), slot) for slot, center in enumerate(centers))
        expected = [(distance, slot) for distance, slot in every if distance < radius and slot not in removed]
        assert list(zip(found.distances[start:end], found.slots[start:end], strict=True)) == expected
    assert len(found.starts) == len(queries) + 1


def zipf_rows(random, count, vocabulary=300, weighted=True):
    rows = [np.unique(random.zipf(1.3, random.integers(1, 14)) % vocabulary).tolist() for _ in range(count)]
    return [{token: random.uniform(0.2, 3) if weighted else 1.0 for token in row} for row in rows]


@pytest.mark.parametrize("metric", METRICS)
@settings(max_examples=100, deadline=None, derandomize=True)
@given(data=st.data(), few=st.sampled_from([0, 0, 4, 100]))
def test_any_adds_and_removals_match_the_reference(metric, data, few):
    with patch.object(index_module, "FEW_CENTERS", few):
        add_remove_and_check(metric, data)


def add_remove_and_check(metric, data):
    weights = [1.0, 1.0, 2.0, 0.3, 1e-7] + ([] if metric == "jaccard" else [-1.0])
    row = st.dictionaries(
        st.sampled_from([-2048, -1, 0, 1, 2, 2048, 2049, 1 << 62]), st.sampled_from(weights), max_size=6
    )
    index, centers, removed = TokenIndex(to_rows, metric), [], set()
    for batch in data.draw(st.lists(st.lists(row, min_size=1, max_size=6), min_size=1, max_size=4)):
        index.add(objects(batch))
        centers += batch
        gone = data.draw(st.sets(st.integers(0, len(centers) - 1), max_size=1))
        index.remove(np.array(list(gone), np.int64))
        removed |= gone
        queries = [*data.draw(st.lists(row, max_size=3)), centers[0]]
        boundary = reference(metric, queries[0], centers[-1])
        for radius in (boundary, math.nextafter(boundary, 9), 1e-12, 0.5, 1.0, 1.5):
            check(index, metric, centers, queries, radius, removed)
    assert index.values(np.arange(len(index))).tolist() == centers


@pytest.mark.parametrize(
    ("metric", "radii"),
    [
        ("cosine", (0.1, 0.4, 0.8)),
        ("jaccard", (0.25, 0.5, 0.8)),
        ("euclidean", (1, 3)),
        ("manhattan", (2, 6)),
    ],
)
def test_long_lists_match_the_reference(metric, radii):
    random = np.random.default_rng(0)
    centers, queries = (zipf_rows(random, count, weighted=metric != "jaccard") for count in (600, 15))
    index = TokenIndex(to_rows, metric)
    for start in range(0, len(centers), 50):
        index.add(objects(centers[start : start + 50]))
    for radius in radii:
        check(index, metric, centers, queries + centers[::60], radius)


def test_many_queries_of_few_centers():
    index = TokenIndex(to_rows, "cosine")
    index.add(objects([{slot: 1.0} for slot in range(7)]))
    found = index.search(objects([{row % 7: 1.0} for row in range(5000)]), 0.5)
    assert found.slots.tolist() == [row % 7 for row in range(5000)]


def test_more_candidates_than_fit_at_once():
    index = TokenIndex(to_rows, "cosine")
    index.add(objects([{0: 1.0, slot + 1: 0.1} for slot in range(500)]))
    found = index.search(objects([{0: 1.0}] * 300), 0.5)
    assert found.slots.tolist() == list(range(500)) * 300


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
@pytest.mark.parametrize("common_from", [0, 4000])
def test_the_lists_of_common_tokens_are_not_read(metric, common_from, monkeypatch):
    def batch(start):
        common = dict.fromkeys([1, 2, 3] if start >= common_from else [], 1.0)
        return objects([common | {-8 * row - k: 1.0 for k in range(7)} for row in range(start, start + 200)])

    index = TokenIndex(to_rows, metric)
    index.add(np.concatenate([batch(start) for start in range(0, 4000, 200)]))
    for start in range(4000, 8000, 200):
        assert not len(index.search(batch(start), 0.6).slots)
        index.add(batch(start))

    # At full weight, any posting that is read makes its center a candidate.
    index._postings._postings["weight"] = 65_535
    measured, measure = [], index_module.distances
    monkeypatch.setattr(index_module, "distances", lambda *a: measured.append(len(a[2])) or measure(*a))
    index.search(batch(8000), 0.6)
    assert measured == [0]


def test_an_empty_index_and_an_empty_batch():
    index = TokenIndex(to_rows, "cosine")
    assert index.search(objects([{1: 1.0}]), 0.5).starts.tolist() == [0, 0]
    index.add(objects([]))
    index.add(objects([{1: 1.0}]))
    assert index.search(objects([]), 0.5).starts.tolist() == [0]
    assert len(index) == 1
