import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_canopy import config
from stream_canopy.canopy.centers import Centers
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import settle
from stream_canopy.refine import events
from stream_canopy.refine.events import whole_sizes
from stream_canopy.refine.identity import succeed
from stream_canopy.spaces.documents import Documents
from tests.refine.scene import Scene, counting_ids


def line(start, end):
    """Records close enough to chain."""
    return np.arange(start, end, 0.25).tolist()


def chains():
    return Scene(2, 1, linkage="single", threshold=0.6)


def story(result):
    links = ("merged_from", "merged_into", "split_from", "split_into")
    return [
        (event["cluster"], event["event"], event["version"], *(event[key] for key in links if key in event))
        for event in result.events
    ]


def test_a_group_appears_moves_splits_merges_and_fades():
    scene, still = chains(), line(-50, -45)
    assert story(scene.show(still)) == [("k0", "created", 1)]
    assert story(scene.show(still + line(0, 10))) == [("k1", "created", 1)]
    assert story(scene.show(still + line(6, 16))) == [("k1", "updated", 2)]
    parted = scene.show(still + line(6, 8) + line(10, 16))
    assert story(parted) == [("k2", "split", 1, "k1"), ("k1", "updated", 3, ["k2"])]
    assert scene.label([7, 12]) == ["k2", "k1"]
    joined = scene.show(still + line(6, 16))
    assert story(joined) == [("k1", "updated", 4, ["k2"]), ("k2", "merged", 2, "k1")]
    assert joined.merged == {"k2": "k1"}
    assert story(scene.show(still)) == [("k1", "retired", 5)]
    assert story(scene.refine([])) == [("k0", "retired", 2)]
    assert (scene.clusters, scene.label([-50])) == ({}, [None])


def test_an_event_describes_its_cluster():
    (event,) = Scene(3, 1, threshold=5).show([0, 2], weights=[1, 3]).events
    assert sorted(event.pop("examples"), key=str) == [{"id": "r0", "value": [0]}, {"id": "r1", "value": [2]}]
    expected = {"cluster": "k0", "event": "created", "version": 1, "size": 4, "center": [1.5]}
    assert event == {**expected, "canopies": ["c0", "c1"]}


def test_examples_of_long_vectors_are_ids_alone():
    (event,) = Scene(3, 1, 64, threshold=5).show(np.ones((1, 64))).events
    assert event["examples"] == [{"id": "r0"}]


def test_unchanged_clusters_publish_nothing_however_the_sample_is_arranged():
    random, scene = np.random.default_rng(0), chains()
    points = random.normal(size=300) * 0.5 + random.integers(5, size=300) * 20
    scene.show(points)
    order = random.permutation(300)
    assert scene.refine(points[order], ids=[f"r{row}" for row in order]).events == []
    # Decay scales every weight alike, which moves a mean only by rounding.
    assert scene.refine(points, np.full(300, 1 - 1e-5)).events == []
    grown = scene.refine(points, [2] + [1] * 299)
    assert story(grown) == [(scene.label(points[:1])[0], "updated", 2)]


def test_events_made_a_few_at_a_time_are_the_same(monkeypatch):
    def topic():
        scene = chains()
        for points in (line(0, 3) + line(6, 8) + line(11, 12) + [20, 30, 40], [*line(0, 8), 11, 12, 50]):
            scene.show(points)
        return scene.topic

    whole = topic()
    monkeypatch.setattr(events, "_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(events, "_ENDED_AT_ONCE", 2)
    assert topic() == whole
    assert {event["event"] for event in whole} >= {"created", "updated", "merged", "retired"}


def test_the_largest_piece_by_weight_keeps_the_id():
    scene = chains()
    scene.show(line(0, 10))
    scene.refine(line(0, 6) + line(8, 10), [1] * 24 + [9] * 8)
    assert scene.label([1, 9]) == ["k1", "k0"]


def test_a_small_cluster_does_not_lend_its_id_to_a_large_piece_of_another():
    previous = ["big", "big", "small"]
    named = succeed(np.array([0, 1, 1]), np.array([60.0, 40, 1]), previous, previous, counting_ids("k"))
    assert (named.ids, named.merged, named.split) == (["big", "k0"], {"small": "k0"}, {"k0": "big"})


def test_a_new_group_that_borders_an_old_one_is_created_not_split():
    scene = chains()
    scene.show(line(0, 3))
    assert story(scene.show(line(0, 3) + line(3.75, 9))) == [("k1", "created", 1)]


def test_ids_carry_over_to_new_canopies():
    scene, points = chains(), line(0, 5) + line(20, 30)
    scene.show(points)
    before = scene.label(points)
    scene.centers, scene.labeller = Centers(scene.space, 4, 3), None
    rebuilt = scene.learn(points[::-1]).refine([99, *points[::-1]], previous=["k0", *before[::-1]])
    assert story(rebuilt) == [("k1", "updated", 2), ("k0", "updated", 2)]
    assert scene.label(points) == before


@given(st.lists(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9)), max_size=25), max_size=8))
def test_replaying_the_topic_gives_the_live_clusters(samples):
    scene, replayed, ended, versions = chains(), {}, set(), {}
    for sample in samples:
        weights = [weight / 3 for _, weight in sample]
        result = scene.show([place / 2 for place, _ in sample], weights)
        for event in result.events:
            cluster = event["cluster"]
            assert cluster not in ended
            assert event["version"] == versions.get(cluster, 0) + 1
            versions[cluster], replayed[cluster] = event["version"], event
            if event["event"] in ("merged", "retired"):
                assert event.get("merged_into") == result.merged.get(cluster)
                assert event["event"] == "retired" or event["merged_into"] in replayed
                ended.add(cluster)
                del replayed[cluster]
        assert replayed == scene.clusters
        assert sum(cluster["size"] for cluster in replayed.values()) == round(sum(weights))
    compacted = {event["cluster"]: event for event in scene.topic}
    assert compacted.keys() - ended == scene.clusters.keys()


@given(st.lists(st.tuples(st.floats(0, 1e10), st.integers(-1, 5)), min_size=1))
def test_sizes_are_whole_and_keep_the_sum(parts):
    weights, before = map(np.array, zip(*parts, strict=True))
    sizes = whole_sizes(weights, before)
    assert sizes.sum() == round(weights.sum())
    assert np.abs(sizes - weights).max() < 1


def test_a_size_does_not_flicker_when_another_cluster_changes():
    before = whole_sizes(np.array([10.6, 20.4, 5.5, 5.5]), np.full(4, -1))
    assert whole_sizes(np.array([10.6, 20.4, 3.7, 3.7, 3.6]), np.append(before, -1))[:2].tolist() == [11, 20]


@pytest.mark.parametrize("method", ["kmeans", "em", "agglomerative"])
def test_records_keep_their_ids_on_a_steady_stream(method):
    random, scene = np.random.default_rng(0), Scene(3, 1.5, 2, method=method)
    middles = np.array([[x, y] for x in range(0, 32, 8) for y in range(0, 24, 8)])

    def arrivals():
        return middles[random.integers(12, size=4000)] + random.normal(size=(4000, 2))

    watched = arrivals()
    scene.show(watched)
    for _ in range(4):
        before = scene.label(watched)
        scene.show(arrivals())
        assert np.mean(np.array(before) == np.array(scene.label(watched))) >= 0.99
    assert len(scene.clusters) >= 12


@pytest.mark.parametrize("method", ["kmeans", "em", "agglomerative"])
def test_a_drifting_stream_gives_just_the_events_of_its_script(method):
    def parted(gap):
        return [(10, gap), (10, gap), (10, -gap)]

    appears, moves = [[], [], [(0, 0)], [(0, 0)]], [[(x, 0)] for x in range(11)]
    splits = [parted(gap) for gap in [*range(7), *[7] * 8]]
    merges, fades = [parted(gap) for gap in [*range(7, 0, -1), *[0] * 12]], [[]] * 14
    given = {"canopy": {"t1": 4, "t2": 2}, "refine": {"method": method, "half_life": "10s"}}
    model = LocalModel(settle(config.build(given), Documents([{"vector": [1.0, 2.0]}] * 3)))
    random, events = np.random.default_rng(0), []
    for step, middles in enumerate(appears + moves + splits + merges + fades):
        points = random.permutation(np.repeat([(-40, 0), *middles], 200, 0))
        points = points + 0.7 * random.normal(size=points.shape)
        model.learn(
            Batch([f"{step}.{row}" for row in range(len(points))], points, np.full(len(points), 10.0 * step))
        )
        events += [
            (event["event"], event["cluster"]) for event in model.refine() if event["event"] != "updated"
        ]
    names, (still, group, piece, merged, retired) = zip(*events, strict=True)
    assert names == ("created", "created", "split", "merged", "retired")
    assert (merged, retired, list(model.clusters())) == (piece, group, [still])
