import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from stream_canopy import CanopyClustering
from tests.reference import canopy_rule, distances

MIDDLES = np.array([[0, 30], [30, 0], [30, 30], [60, 20]])


def blobs(rows=600, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(len(MIDDLES), size=rows)
    return MIDDLES[labels] + random.normal(size=(rows, 2)), labels


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([CanopyClustering()])
def test_scikit_learns_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check skips itself
    check(estimator)


@pytest.mark.parametrize(
    ("metric", "t1", "t2"),
    [("euclidean", 2, 1), ("manhattan", 3, 1), ("cosine", 1e-3, 2e-4), ("haversine", 2e5, 1e5)],
)
@pytest.mark.parametrize("batch", [1, 77, 300])
def test_partial_fit_follows_the_rule(metric, t1, t2, batch):
    X = blobs(300)[0].astype(np.float32)
    model = CanopyClustering(t1=t1, t2=t2, metric=metric)
    for start in range(0, len(X), batch):
        model.partial_fit(X[start : start + batch])
    founders, joined, _ = canopy_rule(X, t1, t2, metric)
    assert np.array_equal(model.canopy_centers_, X[founders])
    assert np.array_equal(model.canopy_counts_, np.bincount([canopies[0] for canopies in joined]))
    inside = [distances(model.canopy_centers_, row.astype(float), metric) < t1 for row in X]
    assert np.array_equal(model.canopy_memberships(X).toarray(), inside)


@pytest.mark.parametrize("warmup", [250, 10_000])
def test_auto_thresholds_do_not_depend_on_the_batches(warmup):
    X = blobs()[0]
    whole, parts = CanopyClustering(warmup=warmup).fit(X), CanopyClustering(warmup=warmup)
    assert np.array_equal(parts.partial_fit(X[:1]).canopy_centers_, X[:1])
    for part in np.array_split(X[1:], 5):
        assert len(parts.partial_fit(part).canopy_centers_)
    assert (parts.t1_, parts.t2_) == (whole.t1_, whole.t2_)
    assert np.array_equal(parts.canopy_centers_, X[canopy_rule(X, whole.t1_, whole.t2_)[0]])


@pytest.mark.parametrize("method", ["kmeans", "em", "agglomerative"])
def test_each_method_finds_the_blobs(method):
    X, truth = blobs()
    model = CanopyClustering(method=method)
    assert adjusted_rand_score(truth, model.fit_predict(X)) > 0.99
    assert np.allclose(model.cluster_centers_[model.predict(MIDDLES)], MIDDLES, atol=0.5)
    shares = model.predict_proba(X)
    assert np.allclose(shares.sum(axis=1), 1)
    assert np.array_equal(shares.argmax(axis=1), model.labels_)


def test_a_far_row_has_no_cluster():
    model = CanopyClustering(t1=6, t2=4).fit(blobs()[0])
    far = [[900, 900]]
    assert (model.predict(far).tolist(), model.predict_proba(far).sum()) == ([-1], 0)
    assert model.canopy_memberships(far).nnz == 0


def test_a_cluster_keeps_its_id_as_others_arrive():
    X, truth = blobs()
    model = CanopyClustering(t1=9, t2=7).partial_fit(X[truth == 2])
    (first,) = model.cluster_ids_
    model.partial_fit(X[truth != 2])
    assert model.n_clusters_ == 4
    assert model.cluster_ids_[model.predict(MIDDLES)[2]] == first
    assert adjusted_rand_score(truth[truth != 2], model.labels_) == 1


def test_a_number_of_clusters_that_cannot_be_met_warns():
    with pytest.warns(ConvergenceWarning, match="n_clusters"):
        model = CanopyClustering(t1=1, t2=1, n_clusters=5).fit([[1, 1]] * 248 + [[2, 2]])
    assert sorted(np.bincount(model.labels_)) == [1, 248]


def test_scaling_evens_out_the_columns():
    X, truth = blobs()
    X *= [1e6, 1e-3]
    model = CanopyClustering(scale="standard").fit(X)
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert np.array_equal(model.canopy_centers_[0], X[0])


def test_a_pipeline_takes_a_data_frame():
    X, truth = blobs()
    frame = pd.DataFrame(X, columns=["x", "y"])
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), CanopyClustering())
    assert adjusted_rand_score(truth, clone(pipeline).fit(frame).predict(frame)) == 1
    assert pipeline.fit(frame)[-1].feature_names_in_.tolist() == ["x", "y"]


def test_a_pickled_model_goes_on_learning():
    X = blobs(2000)[0]
    model = CanopyClustering(t1=1, t2=0.5).partial_fit(X[:1500])
    copy = pickle.loads(pickle.dumps(model))
    assert np.array_equal(copy.partial_fit(X[1500:]).labels_, model.partial_fit(X[1500:]).labels_)
    assert np.array_equal(copy.canopy_centers_, X[canopy_rule(X, 1, 0.5)[0]])


@pytest.mark.parametrize("t2", ["auto", 4])
def test_the_callers_array_is_not_kept(t2):
    X, truth = blobs()
    buffer = X.copy()
    model = CanopyClustering(t2=t2, t1="auto" if t2 == "auto" else 6).partial_fit(buffer)
    buffer[:] = 0
    assert np.array_equal(model.canopy_centers_[0], X[0])
    assert adjusted_rand_score(truth, model.labels_) == 1


@pytest.mark.parametrize(("metric", "t1", "t2"), [("euclidean", 2.1, 1.6), ("cosine", 0.7, 0.55)])
def test_sparse_rows_follow_the_rule(metric, t1, t2):
    random = np.random.default_rng(0)
    X = (
        random.random((200, 30)) * (random.random((200, 30)) < 0.2)
        + np.eye(30)[random.integers(30, size=200)]
    )
    model = CanopyClustering(t1=t1, t2=t2, metric=metric).fit(sparse.coo_matrix(X))
    assert np.array_equal(model.canopy_centers_.toarray(), X[canopy_rule(X, t1, t2, metric)[0]])
    assert model.cluster_centers_.shape == (model.n_clusters_, 30)
    assert np.array_equal(model.predict(X), model.labels_)
    assert np.array_equal(model.cluster_memberships(X).argmax(axis=1), model.labels_)


def test_jaccard_takes_dense_rows():
    X = [[1, 1, 1, 0, 0], [1, 1, 0, 0, 0], [0, 0, 0, 1, 1]]
    assert CanopyClustering(t1=0.5, t2=0.5, metric="jaccard").fit(X).canopy_counts_.tolist() == [2, 1]


@pytest.mark.parametrize("as_matrix", [np.array, sparse.csr_array])
@pytest.mark.parametrize("t1", [0.5, "auto"])
def test_a_bad_row_is_named_and_its_batch_is_not_learnt(as_matrix, t1):
    model = CanopyClustering(t1=t1, t2=0.1, metric="cosine").partial_fit(as_matrix([[1.0, 0]]))
    with pytest.raises(ValueError, match="row 1 of X: the vector is zero"):
        model.partial_fit(as_matrix([[0, 1.0], [0, 0]]))
    assert model.canopy_counts_.tolist() == [1]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"t1": 1, "t2": 2}, "t1 is the loose threshold"),
        ({"n_clusters": 0}, "n_clusters"),
        ({"metric": "chebyshev"}, "metric"),
        ({"t1": 1, "t2": 1e-3, "max_canopies": 10}, "max_canopies"),
    ],
)
def test_a_bad_parameter_is_named_and_leaves_no_model(parameters, message):
    model = CanopyClustering(**parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(blobs()[0])
    with pytest.raises(NotFittedError):
        model.predict(MIDDLES)


def test_em_copes_with_gaps_whose_squares_are_barely_above_zero():
    model = CanopyClustering(t1=2, t2=1, method="em", n_clusters="canopies")
    assert model.fit([[0, 0], [1e-160, 0], [0, 0], [5, 0]]).labels_.tolist() == [0, 0, 0, 1]
