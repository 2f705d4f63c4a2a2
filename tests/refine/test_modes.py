"""`refine.clusters: auto`, with automatic thresholds unless a test gives its own."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_mutual_info_score as agreement
from sklearn.metrics import homogeneity_score

from tests.refine.mixtures import batch_of, grid, labels_of, learnt, mixture
from tests.refine.scene import Scene, same_parts


def draw():
    return np.random.default_rng(0)


def slanted_bars():
    values, labels = mixture(3000, grid(1, 3, 8))
    return values * [8, 1] @ [[0.8, 0.6], [-0.6, 0.8]], labels


def unequal_sizes():
    values, labels = mixture(4000, [[0, 0]] * 60 + [[14, 0], [0, 20]], [1] * 61 + [2])
    return values, np.maximum(labels, 59)


GROUPED = {
    "touching": lambda: mixture(4000, grid(4, 4, 6)),
    "a dozen rows": lambda: mixture(12, grid(3, 1, 30), seed=1),
    "sixty rows": lambda: mixture(60, grid(3, 1, 12)),
    "slanted bars": slanted_bars,
    "unequal sizes": unequal_sizes,
    "one column": lambda: mixture(1000, [[0], [10], [20]]),
    "far from zero": lambda: mixture(1000, np.array(grid(2, 2, 10)) + 1e9),
    "many small": lambda: mixture(4000, draw().uniform(-30, 30, (200, 8))),
    "each sent 20 times": lambda: [np.repeat(part, 20, axis=0) for part in mixture(400, grid(2, 2, 10))],
    "ten values only": lambda: mixture(1000, grid(5, 2, 1), 0),
    "wide": lambda: mixture(1500, draw().normal(size=(12, 200))),
}
UNGROUPED = {
    "blob": lambda: draw().normal(size=(3000, 2)),
    "wide blob": lambda: draw().normal(size=(2000, 100)),
    "uniform": lambda: draw().random((3000, 3)),
    "long tail": lambda: draw().exponential(size=(3000, 1)),
    "whole numbers": lambda: np.round(2 * draw().normal(size=(4000, 2))),
    "repeats": lambda: np.full((300, 2), 0.1),
}


@pytest.mark.parametrize("method", ["kmeans", "em"])
@pytest.mark.parametrize("name", GROUPED)
def test_the_true_groups_are_found(name, method):
    values, truth = GROUPED[name]()
    labels = labels_of(learnt(values, {"method": method}), values)
    assert len(set(labels)) == pytest.approx(len(set(truth)), rel=0.02)
    assert agreement(truth, labels) > 0.95


@pytest.mark.parametrize("beside", [0, 1200])
def test_many_faint_groups_do_not_run_together(beside):
    values, truth = mixture(5000, grid(10, 10, 4.4))
    labels = labels_of(learnt(np.concatenate([values, mixture(beside, [[-40, 0]], 4)[0]])), values)
    assert len(set(labels)) == pytest.approx(100, abs=10)
    assert agreement(truth, labels) > 0.85


@pytest.mark.parametrize("name", UNGROUPED)
def test_data_with_no_groups_are_one_cluster(name):
    assert len(learnt(UNGROUPED[name]()).clusters()) == 1


@pytest.mark.parametrize(("t1", "t2"), [(1000, 1000), (0.5, 0.3)])
def test_clusters_split_inside_a_canopy_and_merge_across_many(t1, t2):
    values, truth = mixture(3000, grid(2, 2, 15))
    assert same_parts(labels_of(learnt(values, t1=t1, t2=t2), values).tolist(), truth.tolist())


def test_canopies_that_do_not_touch_stay_apart():
    assert len(learnt(np.array([[0.0], [10], [20], [30]]), t1=2, t2=1).clusters()) == 4


@pytest.mark.parametrize("width", [2, 16])
def test_a_stream_sorted_by_group_does_as_well_as_a_shuffled_one(width):
    values, truth = mixture(12_000, 8 * np.eye(2, width)[[0, 1] * 3] * np.arange(6)[:, None])
    order = np.argsort(truth, kind="stable")
    shuffled, in_order = (labels_of(learnt(rows, warmup=1000), values) for rows in (values, values[order]))
    assert agreement(truth, in_order) > max(0.95, agreement(truth, shuffled) - 0.03)


def test_later_groups_so_wide_that_each_record_founds_a_canopy_are_still_found():
    values, truth = mixture(3000, draw().normal(size=(3, 64)), [0.8, 1.3, 1.3])
    local = learnt(values[np.argsort(truth, kind="stable")], warmup=500)
    assert len(local.model) > 1900
    assert agreement(truth, labels_of(local, values)) > 0.97


@pytest.mark.parametrize("pieces", [1, 15])
def test_a_small_new_group_is_not_lost_among_large_ones(pieces):
    values, _ = mixture(100_000, grid(3, 1, 12))
    local, (newcomers, _) = learnt(values), mixture(30, [[12, 8]], 0.5)
    for piece in np.split(newcomers, pieces):
        local.learn(batch_of(piece))
        local.refine()
    (own,) = set(labels_of(local, newcomers))
    assert len(local.clusters()) == 4
    assert local.clusters()[own]["size"] == pytest.approx(30, abs=5)


def curved(rows, seed):
    random = np.random.default_rng(seed)
    angle, side = random.uniform(0, np.pi, rows), random.choice([-1, 1], rows)
    arcs = side[:, None] * np.column_stack([np.cos(angle) - 0.5, np.sin(angle) - 0.25])
    return arcs + random.normal(0, 0.06, (rows, 2))


def test_arcs_that_hook_into_each_other_are_never_mixed():
    values = curved(20_000, 0)
    upper = np.abs(np.hypot(*(values - [-0.5, -0.25]).T) - 1) + (values[:, 1] < -0.4)
    lower = np.abs(np.hypot(*(values - [0.5, 0.25]).T) - 1) + (values[:, 1] > 0.4)
    assert homogeneity_score(upper < lower, labels_of(learnt(values), values)) > 0.9


def overlapping(rows, seed):
    return mixture(rows, grid(3, 3, 4), seed=seed)[0]


@pytest.mark.parametrize(
    ("source", "refine"),
    [
        (overlapping, {}),
        (curved, {}),
        (overlapping, {"method": "em"}),
        (overlapping, {"clusters": 20}),
        (overlapping, {"method": "em", "clusters": 9}),
    ],
)
def test_on_a_steady_stream_records_keep_their_cluster(source, refine):
    values = source(20_000, 0)
    local = learnt(values, refine)
    for seed in range(1, 5):
        before = labels_of(local, values)
        local.learn(batch_of(source(4000, seed)))
        local.refine()
        assert (labels_of(local, values) == before).mean() >= 0.99


@pytest.mark.parametrize("method", ["kmeans", "em"])
def test_a_group_that_moves_splits_and_merges_is_followed(method):
    scene, counts = Scene(1.5, 0.8, 2, method=method), []
    for seed, (middle, half_gap) in enumerate(
        [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2.5), (2, 4), (2, 2), (2, 0)]
    ):
        scene.show(mixture(3000, [[middle - half_gap, 0], [middle + half_gap, 0]], seed=seed)[0])
        counts.append(len(scene.clusters))
    assert counts == [1, 1, 1, 1, 2, 2, 2, 1]
    assert [event["event"] for event in scene.topic if event["event"] != "updated"] == [
        "created",
        "split",
        "merged",
    ]
