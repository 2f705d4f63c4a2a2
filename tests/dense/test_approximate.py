import numpy as np
import pytest

from stream_canopy.errors import SettingsError
from stream_canopy.spaces.dense import space as dense_space
from tests.dense.spaces import rows_of, space_for


def pairs(found):
    return {(row, slot) for row, slots in enumerate(rows_of(found)) for slot in slots}


def test_it_finds_nearly_every_neighbour_and_nothing_else():
    random = np.random.default_rng(0)
    topics = random.normal(size=(3000, 384))
    points = topics[random.integers(3000, size=40_000)] + random.normal(0, 0.5, (40_000, 384))
    rough, exact = (space_for(384, "cosine", kind).index() for kind in ("approximate", "exact"))
    rough.add(points[:30_000])
    for part in np.split(points[30_000:38_000], 8):
        rough.search(part, 0.3)
    assert rough._tunings[0.3]

    # Centers that come and go after the build count too.
    rough.add(points[38_000:39_000])
    exact.add(np.concatenate([points[:30_000], points[38_000:39_000]]))
    for index in (rough, exact):
        index.remove(np.arange(1000))
    found, wanted = (pairs(index.search(points[38_500:], 0.3)) for index in (rough, exact))
    assert found < wanted
    assert len(found) > 0.99 * len(wanted)
    assert pairs(rough.search(points[-50:], 0.7)) == pairs(exact.search(points[-50:], 0.7))


def test_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(dense_space, "find_spec", lambda name: None)
    with pytest.raises(SettingsError, match=r"stream-canopy\[approximate\]"):
        space_for(2, index="approximate")
