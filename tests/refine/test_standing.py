"""When standing clusters last, and when they give way."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_mutual_info_score as agreement

from tests.refine.mixtures import batch_of, grid, labels_of, learnt, mixture
from tests.refine.scene import Scene
from tests.refine.test_modes import curved


def grown(local, values):
    local.learn(batch_of(values))
    local.refine()
    return local


@pytest.mark.parametrize("clusters", ["auto", 40])
def test_blurred_clusters_outlast_a_doubling_of_the_sample(clusters):
    values, _ = mixture(24_000, np.random.default_rng(1).normal(size=(40, 6)) * 2.4)
    local = learnt(values[:12_000], {"clusters": clusters})
    before = labels_of(local, values[:12_000])
    assert (labels_of(grown(local, values[12_000:]), values[:12_000]) == before).mean() > 0.98


@pytest.mark.parametrize("refine", [{}, {"method": "em"}, {"method": "em", "clusters": 12}])
def test_no_refinement_moves_one_in_a_hundred_of_a_blurred_stream(refine):
    random = np.random.default_rng(2)
    values, _ = mixture(16_000, random.normal(size=(40, 6)) * 2, random.uniform(0.5, 1.5, 40))
    local = learnt(values[:10_000], refine)
    for piece in np.split(values[10_000:], 3):
        before = labels_of(local, values[:10_000])
        assert (labels_of(grown(local, piece), values[:10_000]) == before).mean() > 0.99


def test_splits_that_move_many_records_come_one_at_a_time():
    centers = np.repeat(grid(4, 1, 30), 2, axis=0) + [[0, -2.5], [0, 2.5]] * 4
    values, truth = mixture(12_000, centers)
    scene = Scene(1.5, 1, 2, method="kmeans").learn(values)
    # As wide as the pairs, but with no valley.
    scene.refine(np.column_stack([values[:, 0], np.random.default_rng(0).uniform(-4.6, 4.6, len(values))]))
    counts = [len(scene.clusters)] + [len(scene.refine(values).clusters) for _ in range(5)]
    assert counts == [4, 5, 6, 7, 8, 8]
    assert agreement(truth, scene.label(values)) > 0.95


@pytest.mark.parametrize("method", ["kmeans", "em"])
def test_touching_groups_that_all_travel_are_not_held_back(method):
    scene = Scene(1.5, 1, 2, method=method)
    for step in range(6):
        values, truth = mixture(10_000, np.array(grid(3, 3, 5)) + 0.4 * step, seed=step)
        scene.show(values)
        assert agreement(truth, scene.label(values)) > 0.92
    assert {event["event"] for event in scene.topic} == {"created", "updated"}


def test_a_first_guess_gives_way():
    values, truth = mixture(6000, grid(8, 8, 4.6))
    local = learnt(values[:1000])
    assert len(local.clusters()) < 50
    for piece in np.split(values[1000:], 5):
        grown(local, piece)
    assert len(local.clusters()) == pytest.approx(64, abs=3)
    assert agreement(truth, labels_of(local, values)) > 0.9


def test_a_small_group_is_found_beside_a_cluster_that_is_left_alone():
    values = curved(12_000, 0)
    local, (newcomers, _) = learnt(values, t1=0.5, t2=0.1), mixture(40, [[-0.5, 1.3]], 0.02)
    before = labels_of(local, values)
    assert len(local.model.labellers[""].prototypes.means) > 100
    assert set(labels_of(grown(local, newcomers), newcomers)).isdisjoint(before)
    assert (labels_of(local, values) == before).mean() > 0.99
