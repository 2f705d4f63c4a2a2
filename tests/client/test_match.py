from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from stream_canopy.errors import InputError
from tests.client.models import client_of
from tests.reference import distances
from tests.service.harness import blobs

NO_CANOPY = {"canopies": [], "distances": [], "cluster": None}


def test_match_agrees_with_the_reference_and_learns_nothing(blobs_rig):
    def stored():
        return {key: blobs_rig.redis.dump(key) for key in blobs_rig.redis.keys(blobs_rig.key("*"))}

    client, before = client_of(blobs_rig), stored()
    probes = np.vstack([blobs(100, seed=1), blobs(50, [(4, 0), (500, 500)])])
    canopies, clusters = client.canopies(order="oldest"), client.clusters()
    centers = np.array([row["center"] for row in canopies])
    answers = client.match_many(probes)
    for probe, answer in zip(probes, answers, strict=True):
        gaps = distances(centers, probe, "euclidean")
        near = [at for at in np.argsort(gaps, kind="stable") if gaps[at] < 3]
        nearest = min(clusters, key=lambda event: np.linalg.norm(event["center"] - probe))
        assert answer["canopies"] == [canopies[at]["canopy"] for at in near]
        assert answer["distances"] == pytest.approx(gaps[near])
        assert answer["cluster"] == (nearest["cluster"] if near else None)
    assert NO_CANOPY in answers
    assert stored() == before


def test_match_and_ingest_agree_at_the_boundary(rig):
    model = rig({"canopy.t1": 2, "canopy.t2": 1})
    model.send_vectors([[0], [1], [3]])
    model.run()
    own = model.assignments()["r2"]["canopies"]
    assert client_of(model).match([3])["canopies"] == own
    assert len(own) == 1
    assert client_of(model).match(5) == NO_CANOPY
    assert client_of(model).match(np.nextafter(5, 0))["canopies"] == own


def test_a_record_can_be_written_in_many_ways(blobs_rig):
    client = client_of(blobs_rig)
    expected = client.match([0.5, -1])
    assert expected["cluster"]
    packed = np.array([0.5, -1], "<f4")
    for record in [(0.5, -1), packed, packed.tobytes(), {"id": 1, "vector": packed}, "0.5, -1", "[0.5 -1]"]:
        assert client.match(record) == expected
    for records in [packed[None], iter([packed]), pd.DataFrame({"vector": [packed]}), pd.DataFrame([packed])]:
        assert client.match_many(records) == [expected]
    assert client.match_many([]) == client.match_many(np.empty((0, 2))) == []


def test_named_columns_are_read_by_name(rig):
    model = rig()
    model.send([{"x": 0, "y": 50}] * 2)
    model.run()
    client = client_of(model)
    assert (
        client.match([0, 50])["distances"] == client.match(pd.Series({"y": 50, "x": 0}))["distances"] == [0]
    )
    assert client.match_many(pd.DataFrame({"y": [50], "x": [0]}))[0]["distances"] == [0]
    assert client.match_many(np.array([[0, 50]]))[0]["distances"] == [0]
    with pytest.raises(InputError, match="y is missing"):
        client.match_many(pd.DataFrame({"why": [50], "x": [0]}))
    with pytest.raises(InputError, match=r"3 values.* x, y"):
        client.match([1, 2, 3])


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ([1, 2, 3], "3 numbers, not 2"),
        ([np.nan, 0], "NaN"),
        ("hello there", "not numeric"),
        ({"other": 1}, "vector is missing"),
        (None, "vector is missing"),
        ([[0, 0], [1, 1]], "match_many"),
        (np.zeros((2, 2)), "match_many"),
    ],
)
def test_a_bad_record_gets_its_cause(blobs_rig, record, cause):
    with pytest.raises(InputError, match=cause):
        client_of(blobs_rig).match(record)


def test_a_bad_record_among_many(blobs_rig):
    client, records = client_of(blobs_rig), [[0, 0], [1], [20, 0]]
    with pytest.raises(InputError, match="record 1: vector has 1"):
        client.match_many(records)
    first, bad, last = client.match_many(records, strict=False)
    assert (first, list(bad), last) == (client.match([0, 0]), ["error"], client.match([20, 0]))
    with pytest.raises(InputError, match="use match for one"):
        client.match_many({"vector": [0, 0]})
    with pytest.raises(InputError, match="takes no group"):
        client.match([0, 0], group="a")


def test_a_client_follows_a_model_that_comes_grows_and_is_made_anew(rig):
    model = rig()
    client = client_of(model)
    assert client.match([0]) == client.match("anything") == NO_CANOPY
    for place in (0, 50):
        assert client.match([place]) == NO_CANOPY
        model.send_vectors([[place]] * 2)
        model.run()
        assert client.cluster(client.match([place])["cluster"])["center"] == [place]
    model.redis.delete(*model.redis.keys(model.key("*")))
    assert (client.match([0]), client.clusters(), client.canopies(order="oldest")) == (NO_CANOPY, [], [])
    anew = rig()
    anew.send_vectors([[1, 2]] * 2)
    anew.run()
    assert [client.match([1, 2])["cluster"]] == [event["cluster"] for event in client.clusters()]


def test_a_client_takes_on_the_settings_of_the_latest_refinement(rig):
    model = rig({"input.mode": "upsert", "refine.method": "agglomerative", "refine.threshold": 0.5})
    model.send_vectors([[0], [0]])
    model.run()
    client = client_of(model)
    assert client.match([1])["cluster"] is None
    model.run({"refine.threshold": 2})
    assert client.match([1])["cluster"] == client.cluster_of("r0")


def test_groups_are_matched_apart(rig):
    model = rig({"input.group_by": "shop"})
    model.send([{"shop": shop, "vector": [0]} for shop in (7, "b")])
    model.run()
    client = client_of(model)
    (seven,), (other,) = (client.clusters(group) for group in (7, "b"))
    records = [{"shop": "b", "vector": [0]}, {"shop": 7, "vector": []}, [0], {"shop": 7.0, "vector": [0]}]
    answers = client.match_many(records, strict=False)
    assert [answer.get("cluster") for answer in answers] == [other["cluster"], None, None, seven["cluster"]]
    assert answers[2] == {"error": "the group (shop) is missing"}
    assert client.match([0], group=7) == answers[3]
    assert client.match([0], group="new") == NO_CANOPY | {"group": "new"}


def test_soft_memberships(rig):
    model = rig({"refine.method": "em", "refine.clusters": 2, "canopy.t1": 8, "canopy.t2": 4})
    model.send_vectors(blobs(400, [(0, 0), (5, 0)]))
    model.run()
    client = client_of(model)
    answer = client.match([2.5, 0], soft=True)
    assert next(iter(answer["memberships"])) == answer["cluster"]
    assert sum(answer["memberships"].values()) == pytest.approx(1)
    assert min(answer["memberships"].values()) > 0.1
    assert len(answer["memberships"]) == 2
    assert client.match([99, 99], soft=True) == NO_CANOPY | {"memberships": {}}


def test_text_is_matched_bare_or_as_a_message(rig):
    model = rig({"input.kind": "log", "canopy.t1": "auto", "canopy.t2": "auto"})
    model.send([{"message": f"user {number} logged in from home"} for number in range(5)])
    model.run()
    client = client_of(model)
    answer = client.match("user 99 logged in from home")
    assert answer == client.match({"message": "user 98 logged in from home"})
    assert answer["cluster"] == client.clusters()[0]["cluster"]
    assert client.match("disk on fire") == NO_CANOPY
    nested = {}
    for _ in range(5000):
        nested = {"message": nested}
    with pytest.raises(InputError, match="nested"):
        client.match(nested)


def test_threads_match_while_the_model_grows(rig):
    model = rig({"refine.clusters": "canopies"})
    model.send_vectors([[0, 0]] * 2)
    model.run()
    client = client_of(model)
    expected, done = client.match([0, 1]), False

    def keep_matching():
        answers = []
        while not done:
            answers.append(client.match([0, 1]))
        return answers

    with ThreadPoolExecutor(4) as pool:
        threads = [pool.submit(keep_matching) for _ in range(4)]
        try:
            for column in range(1, 5):
                model.send_vectors([[10 * column, 10 * row] for row in range(100)])
                model.run()
                assert client.match([10 * column, 990])["cluster"] in model.clusters()
        finally:
            done = True
    assert all(answer == expected for thread in threads for answer in thread.result())
    assert all(thread.result() for thread in threads)
