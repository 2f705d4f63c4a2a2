import numpy as np
import pytest

from stream_canopy import config
from stream_canopy.canopy.rule import assign
from stream_canopy.canopy.thresholds import choose, misfit, suggest
from stream_canopy.spaces import with_defaults
from tests.dense.spaces import space_for
from tests.refine.mixtures import grid, mixture

VALUES = mixture(3000, grid(3, 3, 8))[0]


def chosen(values, metric="euclidean", **given):
    settings = with_defaults(config.build({"canopy": {"metric": metric, **given}}))
    return choose(space_for(values.shape[1], metric), values, settings)


def test_thresholds_that_are_set_are_kept():
    assert chosen(VALUES, t1=7.25, t2=0.125) == (7.25, 0.125)
    for t1, t2 in (chosen(VALUES, t1=0.123456), chosen(VALUES, t2=0.123456)):
        assert 0.123456 in (t1, t2)
        assert t2 < t1 <= 2.01 * t2


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "haversine"])
@pytest.mark.parametrize("rows", [[[1, 2]], [[1, 2]] * 50, [[1, 2], [3, 1]], [[1, 3], [2, 6], [0.1, 0.3]]])
def test_a_few_records_or_one_repeated_give_usable_thresholds(rows, metric):
    t1, t2 = chosen(np.array(rows, np.float64), metric)
    assert 1e-6 < t2 <= t1 < np.inf


def test_thresholds_follow_the_unit_and_ignore_the_origin_and_repeats():
    usual = np.array(chosen(VALUES))
    assert chosen(VALUES) == tuple(usual)
    np.testing.assert_allclose(chosen(VALUES * 1e-6), usual * 1e-6, rtol=0.1)
    np.testing.assert_allclose(chosen(VALUES - 23_000), usual, rtol=0.1)
    np.testing.assert_allclose(chosen(np.repeat(VALUES, [7000] + [1] * 2999, axis=0)), usual, rtol=0.1)


@pytest.mark.parametrize("width", [2, 8, 64])
def test_canopies_and_overlap_stay_few_long_after_the_warm_up(width):
    values, _ = mixture(100_000, np.random.default_rng(0).normal(0, 3, (20, width)))
    (t1, t2), space = chosen(values[:5000]), space_for(width)
    assigned = assign(space, space.index(), values, t1, t2)
    assert 20 <= len(assigned.founders) < 2500
    assert len(assigned.joined.slots) / len(values) < 20


def test_many_tight_groups_get_a_canopy_each():
    values, truth = mixture(6000, np.random.default_rng(0).uniform(-100, 100, (3000, 8)), 0.3)
    space = space_for(8)
    assert len(assign(space, space.index(), values, *chosen(values)).founders) == pytest.approx(
        len(set(truth)), 0.2
    )


def test_a_long_tail_is_not_taken_for_tight_groups():
    random = np.random.default_rng(0)
    values, space = random.lognormal(0, 4, (10_000, 1)) * random.normal(size=(10_000, 6)), space_for(6)
    assert len(assign(space, space.index(), values, *chosen(values)).founders) < 1000


def test_only_records_of_one_group_are_compared():
    values, owners = mixture(4000, grid(40, 1, 0))
    space = space_for(2)
    assert suggest(space, values, list(map(str, owners)))[1] > 1.5 * suggest(space, values)[1]


def test_cosine_thresholds_stop_short_of_unrelated_records():
    values = np.random.default_rng(0).normal(size=(500, 300))
    assert chosen(values, "cosine")[0] < 1
    assert chosen(values[:3], "cosine", t2=0.85)[0] < 1


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [
        ((5000, 1, 5000, 0.0, 1.0), "one canopy holds everything"),
        ((5000, 4990, 2, 0.99, 1.0), "almost every record founds one"),
        ((5000, 300, 40, 0.01, 280.0), "records join most of the canopies"),
        ((5000, 300, 40, 0.01, 5.0), None),
        ((20, 20, 1, 1.0, 1.0), None),
    ],
)
def test_misfit(figures, verdict):
    said = misfit(*figures)
    assert (said and said.partition(":")[0]) == verdict
