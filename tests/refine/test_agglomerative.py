import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

from stream_canopy.refine import agglomerative, pairs
from stream_canopy.refine.linkage import Edges, average_linkage, components
from tests.refine.scene import Scene, same_parts

seeds = st.integers(0, 10_000)


def noise(seed, count=120):
    return np.random.default_rng(seed).normal(size=(count, 2))


def blobs(count, groups, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(groups, size=count)
    return np.stack([labels % 5, labels // 5], 1) * 12 + random.normal(size=(count, 2)), labels


def sharing(scene, points):
    inside = cdist(points, scene.centers.index.values(scene.centers.live_slots())) < scene.centers.t1
    return inside.astype(int) @ inside.T > 0


@pytest.mark.parametrize("method", ["single", "average"])
@given(seed=seeds, count=st.integers(1, 40), threshold=st.floats(0.05, 2))
def test_one_canopy_over_everything_agrees_with_scipy(method, seed, count, threshold):
    points = noise(seed)
    tree = linkage(points, method)
    for stop, expected in (
        ({"clusters": count}, fcluster(tree, count, "maxclust")),
        ({"threshold": threshold}, fcluster(tree, threshold, "distance")),
    ):
        scene = Scene(100, 100, 2, linkage=method, **stop)
        report = scene.show(points).report
        assert same_parts(scene.label(points), expected)
        assert (report.distances, report.unrestricted, report.notes) == (7140, 7140, [])


@given(seed=seeds)
def test_a_weight_counts_as_that_many_records(seed):
    points, weights = noise(seed, 50), np.random.default_rng(seed).integers(1, 9, 50)
    expected = fcluster(linkage(np.repeat(points, weights, 0), "average"), 6, "maxclust")
    weighted, repeated = (Scene(100, 100, 2, linkage="average", clusters=6) for _ in range(2))
    weighted.show(points, weights)
    repeated.show(np.repeat(points, weights, 0))
    assert same_parts(weighted.label(points), expected[np.cumsum(weights) - 1])
    assert same_parts(repeated.label(points), weighted.label(points))


@given(seed=seeds, threshold=st.floats(0.05, 0.5))
def test_single_linkage_equals_all_pairs_when_close_pairs_share_a_canopy(seed, threshold):
    points = noise(seed, 200)
    scene = Scene(0.4 + threshold, 0.4, 2, linkage="single", threshold=threshold)
    report = scene.show(points).report
    assert same_parts(scene.label(points), fcluster(linkage(points, "single"), threshold, "distance"))
    assert report.distances == np.triu(sharing(scene, points), 1).sum() < report.unrestricted


@given(seed=seeds, density=st.floats(0.05, 1), below=st.floats(0.1, 0.8))
def test_sparse_average_linkage_is_greedy_merging_with_the_gaps_filled(seed, density, below):
    random, count, far = np.random.default_rng(seed), 16, 0.8
    left, right = np.nonzero(np.triu(random.random((count, count)) < density, 1))
    edges = Edges(left.astype(np.int32), right.astype(np.int32), random.random(len(left)) ** 2)
    weights = random.uniform(0.5, 3, count)
    filled = np.full((count, count), far)
    filled[left, right] = filled[right, left] = edges.distances

    def height(pair):
        return np.average(filled[np.ix_(*pair)], weights=np.outer(weights[pair[0]], weights[pair[1]]))

    parts, heights = [[node] for node in range(count)], []
    while (
        len(parts) > 1 and height(best := min(itertools.combinations(parts, 2), key=height)) < below - 1e-12
    ):
        heights.append(height(best))
        parts = [part for part in parts if part not in best] + [best[0] + best[1]]
    merges = average_linkage(weights, edges, far, below)
    assert merges.distances == pytest.approx(heights)
    expected = [next(min(part) for part in parts if node in part) for node in range(count)]
    assert same_parts(components(count, merges), expected)


@pytest.mark.parametrize("method", ["single", "average"])
def test_a_grid_full_of_ties_is_merged_to_the_end(method):
    points = np.array(list(itertools.product(range(12), repeat=2))) * 0.1
    assert len(Scene(0.35, 0.15, 2, linkage=method, clusters=1).show(points).clusters) == 1


@pytest.mark.parametrize("method", ["single", "average"])
def test_merging_stops_strictly_under_the_threshold(method):
    assert len(Scene(9, 9, linkage=method, threshold=1).show([0, 1, 3, 3.5]).clusters) == 3


def test_an_early_record_is_seen_in_a_later_canopy():
    # 0.9 came before the canopy at 1.2, which is the only one that they share.
    scene = Scene(1, 1, linkage="single", threshold=0.5)
    scene.show([0, 0.9, 1.2])
    assert same_parts(scene.label([0, 0.9, 1.2]), [0, 1, 1])


@pytest.mark.parametrize("method", ["single", "average"])
def test_a_number_of_clusters_that_cannot_be_met_is_reported(method):
    points = [[1, 1]] * 248 + [[2, 2]]
    met, unmet = (Scene(3, 3, 2, linkage=method, clusters=count).show(points) for count in (2, 5))
    for result in (met, unmet):
        assert sorted(cluster["size"] for cluster in result.clusters.values()) == [1, 248]
    assert (met.report.notes, met.report.distances) == ([], 1)
    assert "distinct records allow no nearer than 2" in unmet.report.notes[0]
    apart = Scene(1, 1, linkage=method, clusters=1).show([0, 10, 20])
    assert len(apart.clusters) == 3
    assert "the canopies allow no nearer than 3" in apart.report.notes[0]


def test_as_many_clusters_as_canopies():
    scene = Scene(1.2, 0.6, 2, linkage="average", clusters="canopies")
    assert len(scene.show(noise(1, 300)).clusters) == len(scene.centers) > 10


@pytest.mark.parametrize("method", ["single", "average"])
@pytest.mark.parametrize("t2", [1.5, 4])
def test_with_nothing_set_the_data_decide_where_to_stop(method, t2):
    points, labels = blobs(900, 9)
    scene = Scene(2 * t2, t2, 2, linkage=method)
    scene.show(points)
    assert same_parts(scene.label(points), labels)


@pytest.mark.parametrize("method", ["single", "average"])
def test_small_chunks_give_the_same_answer(monkeypatch, method):
    points = noise(3, 300)
    whole = Scene(1, 0.5, 2, linkage=method, clusters=20).show(points)
    monkeypatch.setattr(pairs, "CHUNK", 200)
    chunked = Scene(1, 0.5, 2, linkage=method, clusters=20).show(points)
    assert (chunked.events, chunked.report) == (whole.events, whole.report)
    assert chunked.labeller.pack() == whole.labeller.pack()


@pytest.mark.parametrize("t1, t2", [(1000, 1000), (7, 1.5)])
def test_too_many_pairs_are_cut_to_the_budget_and_the_groups_survive(monkeypatch, t1, t2):
    monkeypatch.setitem(agglomerative.MOST_PAIRS, "average", 100_000)
    points, labels = blobs(3000, 4)
    scene = Scene(t1, t2, 2, linkage="average", threshold=6)
    report = scene.show(points).report
    assert same_parts(scene.label(points), labels)
    assert report.distances < 400_000
    assert "only the likeliest were compared" in report.notes[0]


def test_twins_are_found_in_one_huge_canopy(monkeypatch):
    monkeypatch.setitem(agglomerative.MOST_PAIRS, "average", 100_000)
    singles = np.random.default_rng(0).uniform(0, 1000, (1500, 2))
    scene = Scene(5000, 5000, 2, linkage="average", threshold=0.01)
    report = scene.show(np.vstack([singles, singles + 0.001])).report
    assert [cluster["size"] for cluster in scene.clusters.values()] == [2] * 1500
    assert report.distances < 400_000


def test_the_labeller_keeps_few_records_and_covers_only_refined_canopies():
    points, labels = blobs(600, 3)
    scene = Scene(60, 60, 2, linkage="average", clusters=3)
    scene.show(points)
    assert len(scene.labeller.stored.values) < 10
    others, other_labels = blobs(200, 3, seed=1)
    assert same_parts(scene.label(np.vstack([points, others])), [*labels, *other_labels])
    scene.learn([[500, 500]])
    assert scene.label([[500, 500], [900, 900], points[0]])[:2] == [None, None]
    shares = scene.labeller.shares(scene.centers, points[:1], scene.centers.search(points[:1]))
    assert shares == [{scene.label(points[:1])[0]: 1.0}]


def test_a_canopy_that_is_no_sampled_records_nearest_still_has_a_cluster():
    scene = Scene(1, 1, threshold=0.5).learn([0, 1.2])
    (cluster,) = scene.refine([0.9]).clusters
    assert scene.label([-0.5]) == [cluster]


def test_the_labeller_follows_canopies_to_their_new_slots():
    scene = Scene(1, 1, threshold=0.5)
    scene.show(np.arange(100) * 10)
    before = scene.label([980, 990])
    scene.centers.remove(scene.centers.ids[:98])
    scene.centers.compact()
    assert (len(scene.centers.ids), scene.label([980, 990])) == (2, before)
