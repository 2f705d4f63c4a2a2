"""When standing clusters last, and when they give way."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_mutual_info_score as agreement

from tests.refine.mixtures import batch_of, grid, labels_of, learnt, mixture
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
