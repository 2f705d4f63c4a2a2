"""Sparse matrices against SciPy's dense distances."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from stream_canopy import config
from stream_canopy.canopy.rule import assign
from stream_canopy.spaces.sparse import SparseSpace


def space_for(metric, columns):
    return SparseSpace(config.build({"canopy": {"metric": metric}}), {"fields": [], "dimensions": columns})


def matrix(rows, columns, density):
    random = np.random.default_rng(0)
    dense = random.integers(-2, 4, (rows, columns)) * (random.random((rows, columns)) < density)
    return dense[dense.any(axis=1)].astype(float)


@pytest.mark.parametrize(
    ("metric", "t1", "t2"),
    [("cosine", 0.613, 0.307), ("jaccard", 0.8, 0.5), ("euclidean", 3, 2), ("manhattan", 6, 4)],
)
def test_the_rule_gives_what_it_gives_on_dense_rows(metric, t1, t2):
    dense = matrix(400, 12, 0.3)
    given = dense != 0 if metric == "jaccard" else dense
    apart = cdist(given, given, metric.replace("manhattan", "cityblock"))
    founders, joined = [], []
    for row in range(len(dense)):
        if not (apart[row, founders] < t2).any():
            founders.append(row)
        joined.append(np.flatnonzero(apart[row, founders] < t1).tolist())

    space = space_for(metric, 12)
    values = space.from_matrix(sparse.csr_array(dense))
    found = assign(space, space.index(), values, t1, t2)
    assert found.founders.tolist() == founders
    assert [sorted(row) for row in np.split(found.joined.slots, found.joined.starts[1:-1])] == joined
    assert space.cheap(values, values[:9]) == pytest.approx(apart[:, :9], abs=1e-12)


def test_repeated_unsorted_and_zero_entries_are_tidied_without_touching_the_input():
    untidy = sparse.csr_array(([1.0, 2.0, 3.0, 0.0], [2, 0, 2, 1], [0, 4, 4]), shape=(2, 3))
    space = space_for("jaccard", 3)
    values = space.unpack(space.pack(space.from_matrix(untidy)))
    assert space.to_matrix(values).toarray().tolist() == [[2, 0, 4], [0, 0, 0]]
    assert space.plain(values[:1]) == [{"indices": [0, 2], "values": [2, 4]}]
    assert untidy.indices.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize(("columns", "density", "error"), [(100, 0.2, 0), (20_000, 0.001, 0.25)])
def test_coordinates_keep_distances(columns, density, error):
    dense, space = matrix(40, columns, density), space_for("euclidean", columns)
    rows = space.coordinates(space.from_matrix(dense))
    assert rows.shape[1] <= 256
    assert cdist(rows, rows) == pytest.approx(cdist(dense, dense), rel=error)
