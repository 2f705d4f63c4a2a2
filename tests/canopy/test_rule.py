import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_canopy.canopy.rule import assign
from tests.dense.spaces import rows_of, space_for
from tests.reference import canopy_rule


class Plain:
    """A space whose index has only what the protocol asks for. It counts the pairs that searches give."""

    def __init__(self, dimensions, metric="euclidean"):
        self.space, self.pairs = space_for(dimensions, metric), 0
        self.cheap = self.space.cheap

    def index(self):
        return PlainIndex(self)


class PlainIndex:
    def __init__(self, owner):
        self.owner, self.inner = owner, owner.space.index()
        self.add, self.values = self.inner.add, self.inner.values

    def __len__(self):
        return len(self.inner)

    def search(self, values, radius):
        found = self.inner.search(values, radius)
        self.owner.pairs += len(found.slots)
        return found


def run(values, t1, t2, metric="euclidean", batch=None, space=None):
    values = np.array(values, np.float64)
    space = space or space_for(values.shape[1], metric)
    index, batch = space.index(), batch or len(values)
    founders, joined, nearest = [], [], []
    for start in range(0, len(values), batch):
        assigned = assign(space, index, values[start : start + batch], t1, t2)
        founders += (assigned.founders + start).tolist()
        joined += rows_of(assigned.joined)
        nearest += [None if np.isnan(distance) else distance for distance in assigned.distance.tolist()]
    assert np.array_equal(index.values(np.arange(len(index))), values[founders])
    return founders, joined, nearest


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 2, 3, 9, 17]),
    st.sampled_from(["euclidean", "manhattan", "cosine"]),
    st.sampled_from([1, 7, 100, 400]),
    st.sampled_from([1.0, 0.1]),
    st.sampled_from([(1, 1), (2, 1), (3, 2), (5, 3), (8, 5)]),
    st.sampled_from([space_for, Plain]),
)
def test_a_grid_full_of_ties_follows_the_reference(seed, dimensions, metric, batch, step, thresholds, make):
    values = np.random.default_rng(seed).integers(1, 3 + 16 // dimensions, (400, dimensions)) * step
    t1, t2 = (threshold * (0.025 if metric == "cosine" else step) for threshold in thresholds)
    assert run(values, t1, t2, metric, batch, make(dimensions, metric)) == canopy_rule(values, t1, t2, metric)


@pytest.mark.parametrize("burst", [1, 3, 40, 900])
@pytest.mark.parametrize("make", [space_for, Plain])
def test_a_batch_of_many_chunks_follows_the_reference(burst, make):
    random = np.random.default_rng(burst)
    values = np.repeat(random.uniform(0, 60, (4500 // burst, 2)), burst, axis=0)
    values += random.normal(0, 0.5, values.shape)
    assert run(values, 2.0, 1.2, space=make(2)) == canopy_rule(values, 2.0, 1.2)


@pytest.mark.parametrize(("metric", "t1", "t2"), [("euclidean", 2.2, 1.8), ("cosine", 0.4, 0.3)])
def test_long_vectors_follow_the_reference_as_the_sieve_changes(metric, t1, t2):
    values = np.random.default_rng(0).normal(size=(4000, 120)) / np.arange(1, 121) ** 0.7
    assert run(values, t1, t2, metric, batch=1500) == canopy_rule(values, t1, t2, metric)


@pytest.mark.parametrize("batch", [1, None])
@pytest.mark.parametrize(
    ("values", "t1", "t2", "joined"),
    [
        ([10000, 10001], 0.75, 0.5, [[0], [1]]),
        ([0, 1, 3], 2, 1, [[0], [1, 0], [2]]),
        ([0, 2, 0.5], 3, 1, [[0], [1, 0], [0, 1]]),
        ([0, 0.9, 1.8], 1, 1, [[0], [0], [1]]),
        ([0.9, 0, 1.8], 1, 1, [[0], [0], [0]]),
        ([2, 0, 1], 1.5, 1.5, [[0], [1], [0, 1]]),
    ],
)
def test_known_cases(values, t1, t2, joined, batch):
    assert run([[value] for value in values], t1, t2, batch=batch)[1] == joined


def test_moving_the_records_changes_nothing():
    square = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    assert run(square - 23_000, 3, 2.5) == run(square, 3, 2.5)


def test_an_empty_batch_assigns_nothing():
    space = space_for(2)
    assigned = assign(space, space.index(), np.empty((0, 2)), 2, 1)
    assert (assigned.joined.starts.tolist(), len(assigned.founders), len(assigned.distance)) == ([0], 0, 0)


def test_a_wide_t1_puts_every_row_in_every_earlier_canopy():
    assert run(np.arange(300)[:, None], 1000, 1)[1] == [list(range(row, -1, -1)) for row in range(300)]


def test_a_burst_of_one_new_record_does_not_pair_up_with_itself():
    space = Plain(2)
    values = np.concatenate([np.arange(200.0).reshape(100, 2) * 10, np.full((20_000, 2), -50.0)])
    assert len(run(values, 2, 1, space=space)[0]) == 101
    assert space.pairs < 3 * len(values)
