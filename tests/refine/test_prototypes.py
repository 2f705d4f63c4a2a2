"""k-means and EM with a given number of clusters, and their labeller."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from stream_canopy import config
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import settle
from stream_canopy.refine import prototypes
from stream_canopy.refine.centered import resize
from stream_canopy.refine.centered.gaussians import expect_maximise
from stream_canopy.refine.centered.lloyd import lloyd
from stream_canopy.refine.centered.points import Points
from stream_canopy.spaces.documents import Documents
from tests.refine.mixtures import batch_of, grid, labels_of, learnt, mixture
from tests.refine.scene import Scene, same_parts, sample_of

METHODS = ("kmeans", "em")


def points_of(values, t1, t2, weights=None):
    centers = Scene(t1, t2, values.shape[1]).learn(values).centers
    return Points(centers, sample_of(values, weights), centers.search(values))


def squared_error(values, labels):
    return sum(values[labels == label].var(axis=0).sum() * (labels == label).sum() for label in set(labels))


def test_in_one_canopy_kmeans_is_scikit_learns():
    values, _ = mixture(600, grid(3, 2, 3))
    weights = np.random.default_rng(1).uniform(1, 5, len(values))
    fit = lloyd(points_of(values, 1e3, 1e3, weights), values[:7].copy(), np.arange(600) % 7, tolerance=0)
    theirs = KMeans(7, init=values[:7], n_init=1, tol=0).fit(values, sample_weight=weights)
    assert fit.chosen.tolist() == theirs.labels_.tolist()
    np.testing.assert_allclose(fit.prototypes.means, theirs.cluster_centers_, atol=1e-9)


@pytest.mark.parametrize(("width", "covariance"), [(3, "full"), (20, "diag")])
def test_in_one_canopy_em_is_scikit_learns(width, covariance):
    values, _ = mixture(900, 2.5 * np.eye(3, width), [0.7, 1, 1.3])
    start = values[:, :3].argmax(axis=1)
    parts = [values[start == label] for label in range(3)]
    spreads = [np.cov(part.T, bias=True) for part in parts]
    theirs = GaussianMixture(
        3,
        covariance_type=covariance,
        weights_init=np.bincount(start) / 900,
        means_init=[part.mean(axis=0) for part in parts],
        precisions_init=[np.linalg.inv(s) if covariance == "full" else 1 / np.diag(s) for s in spreads],
        reg_covar=0,
        tol=1e-13,
        max_iter=2000,
    ).fit(values)
    fit = expect_maximise(points_of(values, 1e3, 1e3), start, False, steps=2000, tolerance=1e-13, prior=0)
    np.testing.assert_allclose(fit.prototypes.means, theirs.means_, atol=1e-4)
    assert fit.chosen.tolist() == theirs.predict(values).tolist()


def test_parts_merge_as_in_scipys_ward():
    values = np.random.default_rng(0).normal(size=(120, 3))
    labels = resize.resize(points_of(values, 1e3, 1e3), np.arange(120), 9)
    assert same_parts(labels.tolist(), fcluster(ward(values), 9, "maxclust").tolist())


def test_too_many_parts_for_one_block_still_merge_well(monkeypatch):
    monkeypatch.setattr(resize, "_WARD_BUDGET", 1)
    values, truth = mixture(1500, grid(4, 3, 20))
    assert same_parts(
        resize.resize(points_of(values, 1e3, 1e3), np.arange(1500), 12).tolist(), truth.tolist()
    )


@pytest.mark.parametrize(("count", "width"), [(3, 2), (40, 2), (25, 8)])
def test_squared_error_is_within_two_percent_of_batch_kmeans(count, width):
    values = np.random.default_rng(0).random((6000, width))
    labels = labels_of(learnt(values, {"clusters": count}), values)
    assert len(set(labels)) == count
    assert squared_error(values, labels) < 1.02 * KMeans(count, random_state=0).fit(values).inertia_


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [1, 2, 6, 30])
def test_a_number_is_met_whether_the_canopies_are_fewer_or_more_and_apart(method, count):
    values, _ = mixture(600, grid(3, 2, 50))
    local = learnt(values, {"method": method, "clusters": count}, t1=12, t2=10)
    assert len(local.model) == 6
    assert len(set(labels_of(local, values))) == len(local.clusters()) == count
    assert not local.report.notes


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [2, 5])
def test_two_distinct_records_make_two_clusters_and_none_is_empty(method, count):
    local = learnt(np.array([[1.0, 1]] * 248 + [[2, 2]]), {"method": method, "clusters": count})
    assert sorted(event["size"] for event in local.clusters().values()) == [1, 248]
    assert any("refine.clusters is 5" in note for note in local.report.notes) == (count == 5)


@pytest.mark.parametrize("method", METHODS)
def test_canopies_gives_one_cluster_for_each_as_they_grow(method):
    values, _ = mixture(3000, grid(2, 2, 6))
    local = learnt(values[:2500], {"method": method, "clusters": "canopies"}, t1=3, t2=2)
    assert len(local.clusters()) == len(local.model)
    local.learn(batch_of(np.append(values[2500:], [[40.0, 40]], axis=0)))
    local.refine()
    assert len(local.clusters()) == len(local.model)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("clusters", ["auto", "canopies", 3])
@given(
    values=arrays(np.float64, st.tuples(st.integers(1, 40), st.integers(1, 3)), elements=st.integers(-4, 4)),
    unit=st.sampled_from([1, 0.1, 1e-100, 1e140]),
)
@pytest.mark.filterwarnings("error")
def test_every_record_gets_a_cluster_that_the_stored_labeller_repeats(method, clusters, values, unit):
    values = values * unit
    scene = Scene(2.5 * unit, 1.5 * unit, values.shape[1], method=method, clusters=clusters)
    for rows in (values[: 3 * len(values) // 4 + 1], values):
        scene.show(rows)
        names, sizes = np.unique(scene.label(rows), return_counts=True)
        assert dict(zip(names, sizes, strict=True)) == {
            k: event["size"] for k, event in scene.clusters.items()
        }


def test_the_share_of_distances_taken_follows_overlap_squared_over_canopies():
    values = np.random.default_rng(0).random((8000, 2))
    for t2 in (0.1, 0.05, 0.025):
        local = learnt(values, {"clusters": "canopies"}, t1=1.5 * t2, t2=t2)
        overlap = len(local.model.groups[""].search(values).slots) / len(values)
        law = overlap**2 / len(local.model)
        assert 0.4 * law < local.report.distances / local.report.unrestricted < 1.2 * law


def test_em_gives_soft_memberships_and_none_outside_the_canopies():
    values, _ = mixture(3000, [[0, 0], [4, 0]])
    local = learnt(values, {"method": "em", "clusters": 2}, t1=5, t2=1)
    asked = np.array([[-1.0, 0], [2, 0], [99, 99]])
    sure, torn, outside = local.model.shares(asked)
    assert max(sure.values()) > 0.99
    assert list(torn.values()) == sorted(torn.values(), reverse=True) == pytest.approx([0.5, 0.5], abs=0.15)
    assert sum(torn.values()) == pytest.approx(1)
    assert [next(iter(sure)), next(iter(torn)), None] == [match.cluster for match in local.model.match(asked)]
    assert outside == local.model.shares(asked[2:])[0] == {}


def test_stand_ins_bring_em_nearer_to_the_unrestricted_answer():
    values, _ = mixture(4000, [[0], [2]])
    start = (values[:, 0] > 1).astype(np.int64)
    means = [
        expect_maximise(points_of(values, t, t), start, outside, steps=12, tolerance=0).prototypes.means
        for t, outside in ((1e3, False), (0.2, False), (0.2, True))
    ]
    assert np.abs(means[2] - means[0]).sum() < 0.6 * np.abs(means[1] - means[0]).sum()


@pytest.mark.parametrize("method", METHODS)
def test_with_a_number_a_new_group_wins_a_prototype(method):
    values, _ = mixture(4000, grid(3, 1, 20))
    local = learnt(values, {"method": method, "clusters": 4})
    newcomers, _ = mixture(200, [[20, 60]])
    local.learn(batch_of(newcomers))
    local.refine()
    assert len(local.clusters()) == 4
    assert not set(labels_of(local, newcomers)) & set(labels_of(local, values))


def test_the_labeller_follows_canopies_to_their_new_slots():
    scene = Scene(2, 1, method="kmeans")
    scene.show([0, 10, 20])
    first, second, third = scene.label([0, 10, 20])
    scene.centers.remove(["c0"])
    scene.centers.insert(["late"], [-1], np.array([[30.0]]))
    assert len({first, second, third}) == 3
    assert scene.label([0, 10, 20, 30]) == [None, second, third, None]


def test_a_large_labeller_is_stored_and_held_in_half_the_room_and_gives_the_same_labels():
    values = np.random.default_rng(0).normal(size=(900, 128))
    local = learnt(values, t1=2, t2=1)
    labeller, centers = local.model.labellers[""], local.model.groups[""]
    packed, joined = labeller.pack(), centers.search(values)
    assert len(packed) < 0.6 * values.nbytes
    assert prototypes.unpack(packed).label(centers, values, joined) == labeller.label(centers, values, joined)
    assert prototypes.unpack(packed).prototypes.means.nbytes < 0.6 * values.nbytes
    local.learn(batch_of(values))
    assert {event["size"] for event in local.refine()} == {2}


@pytest.mark.parametrize("method", METHODS)
def test_means_of_sparse_texts_do_not_collapse_their_topics(method):
    random = np.random.default_rng(0)
    topics = random.permutation(np.repeat(np.arange(10), 200))

    def words(stem, vocabulary, count):
        return [stem + chr(97 + number) for number in random.choice(vocabulary, count, replace=False)]

    texts = [{"text": " ".join(words(f"topic{chr(97 + t)}", 10, 5) + words("filler", 20, 4))} for t in topics]
    shape = settle(config.build({"input": {"kind": "text"}, "refine": {"method": method}}), Documents(texts))
    batch = Batch(list(map(str, range(2000))), shape.space.read(Documents(texts))[0], np.zeros(2000))
    local = LocalModel(shape)
    local.learn(batch)
    local.refine()
    clusters = local.model.clusters_of(batch)
    assert len(set(zip(clusters, topics, strict=True))) == len(set(clusters)) <= 12
