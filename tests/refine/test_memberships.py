import numpy as np

from stream_canopy.refine import memberships
from tests.dense.spaces import rows_of
from tests.refine.mixtures import mixture
from tests.refine.scene import Scene


def test_past_the_budget_a_record_keeps_most_of_its_canopies_and_gains_none(monkeypatch):
    values, _ = mixture(2000, np.random.default_rng(0).normal(size=(400, 80)), 0.5)
    centers = Scene(7, 6, 80).learn(values).centers
    centers.remove(["c0", "c7"])
    exact = rows_of(centers.search(values))
    joined, notes = memberships.memberships(centers, values)
    assert (rows_of(joined), notes) == (exact, [])

    monkeypatch.setattr(memberships, "_BUDGET", 0)
    joined, notes = memberships.memberships(centers, values)
    assert notes
    assert 0.9 * sum(map(len, exact)) < len(joined.slots) < sum(map(len, exact))
    for found, true in zip(rows_of(joined), exact, strict=True):
        assert found == [slot for slot in true if slot in found]
        assert bool(found) == bool(true)
