import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from stream_canopy.errors import InputError, SettingsError
from stream_canopy.spaces.dense import DenseSpace
from stream_canopy.spaces.documents import Documents
from tests.dense.spaces import settings_for, space_for
from tests.reference import distances


def settled(rows, metric="euclidean", **given):
    """The space, the values and the problems. A bare list stands for a record with that vector."""
    documents = Documents([row if isinstance(row, dict) else {"vector": row} for row in rows])
    settings = settings_for(metric, **given)
    space = DenseSpace(settings, msgpack.unpackb(msgpack.packb(DenseSpace.settle(settings, documents))))
    return space, *space.read(documents)


def test_cosine_rejects_what_has_no_direction():
    _, values, problems = settled([[0, 0, 0], [np.nan, 1, 0], [np.inf, 0, 0], [], [1, 0, 0]], "cosine")
    assert values.tolist() == [[1, 0, 0]]
    for row, word in enumerate(["zero", "NaN", "infinity", "has 0 numbers"]):
        assert word in problems[row]


def test_the_odd_first_record_is_rejected_and_not_the_rest():
    _, values, problems = settled([[1, 2, 3, 4]] + [[1, 2, 3]] * 1000)
    assert (len(values), problems) == (1000, {0: "vector has 4 numbers, not 3"})


def test_a_given_dimension_beats_the_majority():
    assert settled([[1, 2], [1, 2], [1, 2, 3]], dimensions=3)[1].tolist() == [[1, 2, 3]]


def test_a_value_that_would_overflow_is_rejected():
    space, values, problems = settled([[1e149, 0], [-1e149, 0], [1e200, 0]])
    assert list(problems) == [2]
    assert "overflow" in problems[2]
    assert space.cheap(values, values)[0, 1] == 2e149


@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_float32_rows_are_judged_in_float64(size):
    assert space_for(2, "cosine").faults(np.full((1, 2), size, np.float32)) == {}


def test_too_many_dimensions_are_refused():
    with pytest.raises(InputError, match="limit is 65,536"):
        settled([[0.0] * 65_537])


def test_columns_make_the_vector_and_a_stray_field_does_not():
    rows = [{"id": "a", "x": 1, "at": {"y": [2, 3]}}] * 3 + [{"id": "b", "x": 1, "other": 5}]
    space, values, problems = settled(rows)
    assert (space.state["fields"], values[0].tolist()) == (["x", "at.y"], [1, 2, 3])
    assert problems == {3: "at.y is missing"}


def test_a_text_column_is_named_with_the_way_out():
    rows = [{"name": name, "x": 1} for name in ("ash", "elm", "7")]
    with pytest.raises(InputError, match=r"name is not numeric.*input\.ignore: \[name\]"):
        settled(rows)
    assert settled(rows, ignore=["name"])[1].tolist() == [[1]] * 3


@pytest.mark.parametrize("fields", ["auto", ["Longitude", "LAT"]])
def test_haversine_finds_its_columns_by_name(fields):
    rows = [{"city": "x", "Longitude": 24.9, "LAT": 60.2}]
    assert settled(rows, "haversine", fields=fields)[1].tolist() == [[60.2, 24.9]]


def test_haversine_refuses_what_is_no_place():
    problems = settled([[60, 25], [151, -33], [0, 400], [1, 2, 3]], "haversine")[2]
    assert [reason.split()[1] for reason in problems.values()] == ["latitude", "longitude", "has"]
    with pytest.raises(InputError, match="a latitude and a longitude"):
        settled([{"a": 1, "b": 2, "c": 3}], "haversine")
    with pytest.raises(SettingsError, match=r"input\.scale"):
        settled([[60, 25]], "haversine", scale="range")


@pytest.mark.parametrize(("scale", "gap"), [("range", 1), ("standard", 2)])
def test_scaling_leaves_values_as_sent_and_constant_columns_alone(scale, gap):
    rows = [[0, 0.1], [1000, 0.1]] * 15
    space, values, _ = settled(rows, scale=scale)
    assert values.tolist() == rows
    assert np.allclose(space.cheap(values[:1], np.array([[1000, 0.1], [0, 3.1]])), [[gap, 3]])
    index = space.index()
    index.add(values[:2])
    assert index.values(np.arange(2)).tolist() == rows[:2]
    assert index.search(values[:1], 3).distances.tolist() == [0, gap]


@pytest.mark.parametrize("scale", ["range", "standard"])
def test_scaling_takes_no_records_direction_away(scale):
    assert settled([[1, 10], [2, 20], [3, 30]], "cosine", scale=scale)[2] == {}


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "haversine"])
def test_distances_and_coordinates_agree_with_the_reference(metric):
    values = np.random.default_rng(0).uniform(-80, 80, (30, 2 if metric == "haversine" else 150))
    space, wanted = space_for(values.shape[1], metric), [distances(values, row, metric) for row in values]
    assert np.allclose(space.cheap(values, values), wanted)
    assert not space.cheap(values, values).diagonal().any()
    assert np.allclose(space.expensive(values, np.zeros(30, int), np.arange(30)), wanted[0])
    back = space.from_coordinates(space.coordinates(values))
    assert np.allclose(space.cheap(back, values).diagonal(), 0, atol=1e-6)


def test_the_typical_value_is_the_weighted_mean():
    values, weights = np.array([[0.0], [4], [1e15 + 1], [1e15 + 3]]), np.array([3.0, 1, 1, 1])
    assert space_for(1).typical(values, weights, np.array([0, 2, 4])) == [[1], [1e15 + 2]]


def test_means_on_the_sphere_stay_on_it():
    both = np.ones(2), np.array([0, 2])
    assert space_for(2, "cosine").typical(np.array([[2.0, 0], [-2, 0]]), *both) == [[1, 0]]
    (middle,) = space_for(2, "haversine").typical(np.array([[0.0, 179], [0, -179]]), *both)
    assert np.allclose(np.abs(middle), [0, 180])


@given(
    arrays(
        np.float64,
        st.tuples(st.integers(0, 5), st.sampled_from([1, 15, 16])),
        elements=st.floats(-1e150, 1e150),
    )
)
def test_packing_loses_nothing_and_is_plain_msgpack(values):
    space = space_for(values.shape[1])
    packed = space.pack(values)
    assert list(map(msgpack.unpackb, packed)) == values.tolist()
    assert space.unpack(packed).tobytes() == values.tobytes()


def test_float32_rows_pack_small():
    assert list(map(len, space_for(2).pack(np.array([[0.5, 0], [0.1, 0]])))) == [11, 19]
