import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kept.keeper import Keeper, Reference, messages, vector_shape

points = st.none() | st.tuples(st.integers(0, 14).map(lambda step: step / 2))
operations = st.tuples(st.sampled_from("abcdefghijkl"), st.sampled_from("xxxy"), points)
batches = st.lists(st.lists(operations, min_size=1, max_size=30), min_size=1, max_size=4)


def facts(said):
    return [(m["id"], m["event"], m["canopies"], m["spawned"], m["distance"]) for m in said]


def assert_agrees(keeper, reference):
    assert facts(keeper.said) == reference.said
    assert (keeper.counts, keeper.members) == (reference.counts(), reference.members())
    assert keeper.canopies.keys() == reference.canopies.keys()
    assert (keeper.kept.keys(), keeper.records) == (reference.records.keys(), len(reference.records))
    assert [message["version"] for message in keeper.said] == list(range(1, len(keeper.said) + 1))


@settings(max_examples=120)
@given(batches, st.sampled_from([1, 1.75]), st.booleans())
def test_batches_agree_with_the_reference_across_restarts(batches, t1, restarts):
    keeper, reference = Keeper(vector_shape(t1, 1, grouped=True)), Reference(t1, 1)
    for batch in batches:
        keeper.learn(batch)

        for operation in batch:
            reference.apply(*operation)
        assert_agrees(keeper, reference)
        if restarts:
            keeper.restart()


def test_a_long_random_stream_agrees_with_the_reference():
    random = np.random.default_rng(0)
    keeper, reference = Keeper(vector_shape(1.5, 1)), Reference(1.5, 1)
    for spread in (8, 8, 400, 400, 400, 400):
        places = random.integers(0, 8 * spread, 500) / 8
        batch = [(f"r{random.integers(700)}", "", None if random.random() < 0.2 else (x,)) for x in places]
        keeper.learn(batch)
        for operation in batch:
            reference.apply(*operation)
    assert_agrees(keeper, reference)


@settings(max_examples=25)
@given(batches, st.sampled_from([{"threshold": 0.6}, {"clusters": 3}]))
def test_clusters_on_arrival_do_not_depend_on_the_batch_size(batches, refine):
    whole, single = (Keeper(vector_shape(1.75, 1, grouped=True, **refine)) for _ in range(2))
    for batch in batches:
        whole.learn(batch)
        for operation in batch:
            single.learn([operation])
        whole.refine()
        single.refine()
    assert (whole.said, whole.topic, whole.kept) == (single.said, single.topic, single.kept)


@given(batches, batches)
def test_a_change_that_was_turned_down_is_undone(stored, refused):
    keeper, reference = Keeper(vector_shape(1.75, 1, grouped=True)), Reference(1.75, 1)
    for batch, other in zip(stored, refused, strict=False):
        keeper.worker.new_ids = lambda count: [f"lost{np.random.random()}" for _ in range(count)]
        patch = keeper.patch_for([keeper.worker.learn(keeper.batch(other))])
        keeper.worker.restore(patch)
        keeper.worker.restore(patch)
        keeper.worker.new_ids = keeper.canopy_ids
        keeper.learn(batch)
        for operation in batch:
            reference.apply(*operation)
    assert_agrees(keeper, reference)


def test_deleting_a_founder_runs_the_rule_again_on_its_members():
    keeper = Keeper(vector_shape(1, 1))
    keeper.put(a=0, b=0.75, c=-0.75, d=0.5)
    assert facts(keeper.put(a=None)) == [
        ("a", "deleted", [], False, None),
        ("b", "reassigned", ["c1"], True, None),
        ("c", "reassigned", ["c2"], True, None),
        ("d", "reassigned", ["c1"], False, 0.25),
    ]
    assert keeper.counts == {"c1": 2, "c2": 1}


def test_the_same_records_again_found_nothing():
    keeper = Keeper(vector_shape(1, 1))
    keeper.put(a=0, b=0.5, c=5)
    assert not any(message["spawned"] for message in keeper.put(a=0, b=0.5, c=5))
    assert (keeper.counts, keeper.records) == ({"c0": 2, "c1": 1}, 3)


def test_deleting_an_unknown_id_does_nothing():
    keeper = Keeper(vector_shape(1, 1))
    change = keeper.worker.learn(keeper.batch([("nobody", "", None)]))
    assert (change.assignments, change.kept, change.tally, change.marks) == (None, {}, None, {})


def test_deleting_a_large_canopy_oldest_first_is_not_quadratic():
    keeper, names = Keeper(vector_shape(1, 1)), [f"r{number}" for number in range(2000)]
    keeper.put(**{name: number / 4000 for number, name in enumerate(names)})
    assert len(keeper.put(**dict.fromkeys(names))) < 2 * len(names)
    assert (keeper.canopies, keeper.kept, keeper.worker.kept.by_canopy.held()) == ({}, {}, set())


def test_retiring_a_canopy_deletes_its_nearest_records_and_others_only_leave():
    keeper = Keeper(vector_shape(2, 1))
    keeper.put(a=0, b=1.5, c=0.25, d=1.25)
    said = keeper.store(keeper.worker.retire(["c0"]))
    assert [(message["id"], message["event"]) for message in said] == [("a", "deleted"), ("c", "deleted")]
    assert (keeper.counts, keeper.members, keeper.records) == ({"c1": 2}, {"c1": 2}, 2)
    keeper.restart()
    keeper.put(d=None)
    assert (keeper.counts, keeper.members) == ({"c1": 1}, {"c1": 1})


def test_a_batch_gives_each_canopy_its_first_and_last_time_and_names_the_causing_row():
    keeper = Keeper(vector_shape(1, 1))
    batch = keeper.batch([("a", "", (0,)), ("b", "", (0.5,)), ("c", "", (9,)), ("a", "", None)])
    batch.times[:] = [10, 20, 30, 40]
    change = keeper.worker.learn(batch)
    assert change.assignments.rows.tolist() == [0, 1, 2, 3, 3]
    assert [message["id"] for message in messages(change.assignments)] == list("abcab")
    assert (change.founded.canopies, change.retired, list(change.kept)) == (["c1", "c2"], [], ["b", "c"])
    assert (change.tally.first.tolist(), change.tally.last.tolist()) == ([30, 20], [30, 20])


def test_records_come_back_in_arrival_order():
    keeper = Keeper(vector_shape(1, 1, grouped=True))
    keeper.learn([("z", "x", (1,)), ("b", "y", (2,)), ("a", "x", (3,)), ("b", "x", (4,))])
    (batch,) = keeper.load().records()
    assert (batch.ids, batch.groups, batch.values.tolist()) == (["z", "a", "b"], ["x"] * 3, [[1], [3], [4]])
