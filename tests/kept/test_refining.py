from collections import Counter

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_canopy.engine import sampling
from stream_canopy.engine.kept import plans
from tests.kept.keeper import Keeper, Reference, vector_shape
from tests.refine.scene import same_parts

METHODS = [{"threshold": 0.6}, {"clusters": 3}, {"method": "kmeans"}, {"method": "em"}]

points = st.none() | st.tuples(st.integers(0, 16).map(lambda step: step / 2))
operations = st.tuples(st.sampled_from("abcdefghijklmn"), st.sampled_from("xxxy"), points)
batch = st.lists(operations, min_size=1, max_size=15)
# What arrives before a refinement, what arrives while it is made, and whether everything then restarts.
rounds = st.lists(st.tuples(batch, st.none() | batch, st.booleans()), min_size=1, max_size=4)


def play(keeper, rounds):
    reference = Reference(keeper.shape.t1, keeper.shape.t2)
    for before, during, restarts in rounds:
        keeper.learn(before)
        made = keeper.plan()
        if during:
            keeper.learn(during)
        keeper.apply(made)
        assert set(keeper.cluster_of.values()) <= keeper.live.keys()
        if restarts:
            keeper.restart()
        for operation in before + (during or []):
            reference.apply(*operation)
    keeper.refine()
    return reference


def assert_consistent(keeper, reference):
    clusters = keeper.clusters()
    assert keeper.cluster_of.keys() == reference.records.keys()
    assert {name: event["size"] for name, event in clusters.items()} == Counter(keeper.cluster_of.values())
    latest = {message["id"]: message["cluster"] for message in keeper.said}
    assert {name: cluster for name, cluster in latest.items() if cluster} == keeper.cluster_of
    for name, event in clusters.items():
        members = {m: reference.records[m] for m, cluster in keeper.cluster_of.items() if cluster == name}
        assert {group for group, _, _ in members.values()} == {event["group"]}
        assert set(event["canopies"]) == {joined[0] for _, _, joined in members.values()}
        assert event["center"] == pytest.approx(np.mean([point for _, point, _ in members.values()], 0))
        assert all(tuple(shown["value"]) == members[shown["id"]][1] for shown in event["examples"])
    assert keeper.refine() == ([], [])


@settings(max_examples=100)
@given(rounds)
def test_single_linkage_step_by_step_equals_all_pairs_from_scratch(rounds):
    keeper = Keeper(vector_shape(1.75, 1, grouped=True, linkage="single", threshold=0.6))
    reference = play(keeper, rounds)
    assert_consistent(keeper, reference)
    taken = {(group, point[0]) for group, point, _ in reference.records.values()}

    def chain_start(group, x):
        return chain_start(group, x - 0.5) if (group, x - 0.5) in taken else (group, x)

    expected = [chain_start(group, point[0]) for group, point, _ in reference.records.values()]
    assert same_parts([keeper.cluster_of[name] for name in reference.records], expected)


@pytest.mark.parametrize("refine", METHODS)
@settings(max_examples=20)
@given(rounds=rounds)
def test_every_method_ends_consistent(refine, rounds):
    keeper = Keeper(vector_shape(1.75, 1, grouped=True, **refine))
    assert_consistent(keeper, play(keeper, rounds))


@pytest.mark.parametrize("refine", METHODS)
@pytest.mark.parametrize("others", [{}, {"b": 7.5, "c": 6.5, "d": 6.6, "e": 30}])
def test_nothing_of_a_deleted_record_is_left_after_a_refinement(refine, others):
    secret, keeper = 7.123456789, Keeper(vector_shape(1.75, 1, **refine))

    def holds_secret():
        stored = (keeper.canopies, keeper.labellers, keeper.kept, keeper.clusters())
        return (
            msgspec.msgpack.encode(secret) in (packed := msgspec.msgpack.encode(stored))
            or b"victim" in packed
        )

    keeper.put(victim=secret, **others)
    made = keeper.plan()
    assert holds_secret()
    keeper.put(victim=None)
    keeper.apply(made)
    keeper.refine()
    assert not holds_secret()
    assert len(keeper.cluster_of) == len(others)


def test_a_refinement_redoes_only_what_changed_even_after_a_restart():
    keeper = Keeper(vector_shape(1.75, 1, threshold=0.6))
    keeper.put(**{f"r{number}": number // 2 * 10 + number % 2 / 4 for number in range(400)})
    keeper.refine()
    for name in ("near", "nearer"):
        before = dict(keeper.cluster_of)
        keeper.put(**{name: 50.125})
        (plan,) = keeper.plan()
        assert plan.report.distances <= 3
        assert [(event["cluster"], event["event"]) for event in plan.events] == [(before["r10"], "updated")]
        keeper.apply([plan])
        assert keeper.cluster_of == before | {name: before["r10"]}
        keeper.restart()


def test_a_refined_record_is_found_in_a_later_canopy():
    keeper = Keeper(vector_shape(1, 1, linkage="single", threshold=0.5))
    keeper.put(a=0, b=0.9)
    keeper.refine()
    assert keeper.put(c=1.2)[0]["canopies"] == ["c1"]
    _, said = keeper.refine()
    assert [(m["id"], m["event"], m["cluster"]) for m in said] == [
        ("c", "reassigned", keeper.cluster_of["b"])
    ]


@pytest.mark.parametrize("founder_first", [False, True])
def test_a_refined_founder_is_found_in_another_canopy(founder_first):
    keeper = Keeper(vector_shape(2, 1.5, linkage="single", threshold=0.6))
    keeper.put(**{"a": 0, "b": 1.9} if founder_first else {"b": 1.9, "a": 0})
    keeper.refine()
    # It joins only b's canopy, but a lies there too, and is compared with it.
    keeper.put(c=2.3)
    assert sum(plan.report.distances for plan in keeper.plan()) == 3


def test_an_arrival_takes_the_cluster_of_a_refined_record_within_the_threshold():
    keeper = Keeper(vector_shape(3, 3, threshold=0.5))
    assert [message["cluster"] for message in keeper.put(a=0, b=2)] == [None, None]
    keeper.refine()
    a, b = keeper.cluster_of["a"], keeper.cluster_of["b"]
    reader, queries = keeper.load(), np.array([[2.25], [1.0], [50.0]])
    assert [match.cluster for match in reader.match(queries)] == [b, None, None]
    assert reader.shares(queries) == [{b: 1.0}, {}, {}]
    assert [message["cluster"] for message in keeper.put(c=2.25, d=1, e=0.25)] == [b, None, a]
    assert keeper.load().members(b) == [("b", [2]), ("c", [2.25])]
    assert keeper.worker.clusters_of(keeper.batch([("c", "", (0,)), ("nobody", "", None)])) == [b, None]


def test_a_corrected_record_keeps_its_cluster_and_a_different_one_does_not():
    keeper = Keeper(vector_shape(1, 1, threshold=0.5))
    keeper.put(a=0)
    keeper.refine()
    assert keeper.put(a=0.25)[0]["cluster"] == "k0"
    assert [event["event"] for event in keeper.refine()[0]] == ["updated"]
    assert keeper.put(a=40)[0]["cluster"] is None
    assert [event["event"] for event in keeper.refine()[0]] == ["created", "retired"]


def test_a_new_threshold_redoes_everything():
    keeper = Keeper(vector_shape(3, 3, threshold=0.5))
    keeper.put(a=0, b=2, c=2.25)
    keeper.refine()
    keeper.shape = vector_shape(3, 3, threshold=2.5)
    keeper.restart()
    (plan,) = keeper.plan()
    assert plan.merged == {"k0": "k1"}
    assert [(message["id"], message["cluster"]) for message in keeper.apply([plan])[1]] == [("a", "k1")]


@pytest.mark.parametrize("applied", [1, 3, 99])
def test_plans_are_small_and_a_refinement_that_stops_halfway_is_finished_later(monkeypatch, applied):
    monkeypatch.setattr(plans, "STEPS", 10)
    monkeypatch.setattr(plans, "RECORDS", 3)
    keeper = Keeper(vector_shape(1.75, 1, grouped=True, linkage="single", threshold=0.6))
    chain = [(f"r{step}", "x", (step / 2,)) for step in range(60)]
    pairs = [(f"p{step}", "x", (100 + step // 2 * 5,)) for step in range(20)]
    reference = play(keeper, [(chain[:20] + chain[21:], None, False)])
    keeper.learn([chain[20], *pairs])
    made = keeper.plan()
    assert max(len(plan.events) + len(plan.moves["records"]) for plan in made) <= 10
    for plan in made[:applied]:
        keeper.apply([plan])
        assert set(keeper.cluster_of.values()) <= keeper.live.keys()
        assert all(
            (f"p{at}" in keeper.cluster_of) == (f"p{at + 1}" in keeper.cluster_of) for at in range(0, 20, 2)
        )
    keeper.restart()
    keeper.refine()
    for operation in [chain[20], *pairs]:
        reference.apply(*operation)
    assert_consistent(keeper, reference)
    assert len(keeper.live) == 11


def test_past_the_budget_a_sample_is_refined_and_every_record_is_placed(monkeypatch):
    monkeypatch.setattr(sampling, "budget", lambda shape: 30)
    keeper = Keeper(vector_shape(2, 1, clusters=3))
    keeper.put(**{f"r{number}": number % 3 * 10 + number / 1000 for number in range(900)})
    (plan,) = keeper.plan()
    keeper.apply([plan])
    assert plan.report.distances == 3 * 45
    assert same_parts([keeper.cluster_of[f"r{number}"] for number in range(900)], [0, 1, 2] * 300)
    assert [event["size"] for event in keeper.clusters().values()] == [300] * 3


def test_a_record_that_joins_a_cluster_while_it_is_being_merged_follows_it():
    keeper = Keeper(vector_shape(3, 3, linkage="single", threshold=0.6))
    keeper.put(a=0, b=0.25, c=1.25)
    keeper.refine()
    keeper.put(bridge=0.75)
    made = keeper.plan()
    assert keeper.put(late=1.5)[0]["cluster"] == "k1"
    keeper.apply(made)
    assert set(keeper.cluster_of.values()) == keeper.live.keys() == {"k0"}
