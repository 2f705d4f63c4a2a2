import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from stream_canopy.web import atlas
from stream_canopy.web.atlas import Atlas
from stream_canopy.web.bubbles import nest
from tests.client.models import client_of
from tests.service.harness import blobs


def places(drawn):
    return dict(zip(drawn["canopies"], zip(drawn["x"], drawn["y"], strict=True), strict=True))


def test_2d_canopies_lie_where_they_are_with_their_rings_counts_and_clusters(blobs_rig):
    client = client_of(blobs_rig)
    drawn, centers = Atlas(client).draw(None, None), blobs_rig.centers()
    assert places(drawn) == {canopy: tuple(center) for canopy, center in centers.items()}
    assert dict(zip(drawn["canopies"], drawn["count"], strict=True)) == blobs_rig.counts()
    assert (drawn["rings"], drawn["units"]) == ({"t1": 3, "t2": 2, "metric": "euclidean"}, [1, 1])
    matched = client.match_many([centers[canopy] for canopy in drawn["canopies"]])
    assert [drawn["clusters"][at] for at in drawn["cluster"]] == [answer["cluster"] for answer in matched]


def test_rings_follow_the_scaling(rig):
    model = rig({"input.scale": "range"})
    model.send([{"cpu": 0, "bytes": 0}, {"cpu": 2, "bytes": 1e6}])
    model.run()
    drawn = Atlas(client_of(model)).draw(None, None)
    assert (drawn["axes"], drawn["units"]) == (["cpu", "bytes"], [0.5, 1e-6])


def test_places_on_the_earth_have_north_up(rig):
    model = rig({"canopy.metric": "haversine"})
    model.send([{"lat": 60, "lon": 10}] * 2)
    model.run()
    drawn = Atlas(client_of(model)).draw(None, None)
    assert (drawn["axes"], drawn["x"], drawn["y"]) == (["lon", "lat"], [10], [60])
    assert drawn["units"] == pytest.approx([55_600, 111_200], rel=0.01)


@pytest.mark.parametrize(
    "vectors", [[[5]] * 2, [[5], [50]], [[0, 0, 0]] * 2, [[1e149, 0, 0], [0, -1e149, 0]]]
)
@pytest.mark.parametrize("layout", ["space", "bubbles"])
def test_tiny_and_extreme_models_have_a_map(rig, vectors, layout):
    model = rig()
    model.send_vectors(vectors)
    model.run()
    drawn = Atlas(client_of(model)).draw(None, layout)
    assert len(set(places(drawn).values())) == len(model.centers())
    assert np.isfinite([drawn["x"], drawn["y"]]).all()


def test_a_projection_keeps_a_plane_true_and_holds_still_as_canopies_come(rig):
    model, plane = rig(), np.linalg.qr(np.random.default_rng(0).normal(size=(20, 2)))[0].T
    model.send_vectors(blobs(200) @ plane)
    model.run()
    maps = Atlas(client_of(model))
    before = places(maps.draw(None, None))
    model.send_vectors([[90, 90] @ plane])
    model.run()
    after, centers = places(maps.draw(None, None)), model.centers()
    assert len(after) == len(before) + 1
    assert np.array([after[c] for c in before]) == pytest.approx(np.array(list(before.values())), abs=1e-3)
    assert pdist([after[c] for c in centers]) == pytest.approx(pdist(list(centers.values())), abs=1e-3)


def test_a_model_past_the_limit_shows_its_largest_canopies(blobs_rig, monkeypatch):
    monkeypatch.setattr(atlas, "MOST_CANOPIES", 5)
    drawn, counts = Atlas(client_of(blobs_rig)).draw(None, None), blobs_rig.counts()
    assert (drawn["count"], drawn["total"]) == (sorted(counts.values())[:-6:-1], len(counts))


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 100))
def test_bubbles_lie_inside_their_clusters_and_apart(canopies, most_clusters, seed):
    random = np.random.default_rng(seed)
    counts = np.sort(random.zipf(1.5, canopies))[::-1].astype(float)
    clusters = np.unique(random.integers(most_clusters, size=canopies), return_inverse=True)[1]
    spots, radii, middles, reach = nest(counts, clusters)
    assert (np.abs(spots - middles[clusters]) + radii <= reach[clusters] + 1e-9).all()
    for own, sizes in ((spots, radii), (middles, reach)):
        gaps = np.abs(own[:, None] - own) - sizes[:, None] - sizes
        assert (gaps[np.triu_indices(len(own), 1)] >= 0).all()
