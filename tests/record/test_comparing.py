import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.people import people
from stream_canopy import config
from stream_canopy.spaces import with_defaults
from stream_canopy.spaces.record import compare
from tests.record.support import distance, read, settled


def edits(one, other):
    """Insertions, deletions, replacements and swaps of neighbours, over the longer length."""
    table = np.add.outer(np.arange(len(one) + 1), np.arange(len(other) + 1))
    for i, j in np.ndindex(len(one), len(other)):
        steps = [table[i, j] + (one[i] != other[j]), table[i, j + 1] + 1, table[i + 1, j] + 1]
        if i and j and one[i] == other[j - 1] and one[i - 1] == other[j]:
            steps.append(table[i - 1, j - 1] + 1)
        table[i + 1, j + 1] = min(steps)
    return table[-1, -1] / max(len(one), len(other))


RULES = {
    "name": {"compare": "edit", "weight": 3},
    "grade": {"compare": "exact", "weight": 2},
    "size": {"compare": "number", "scale": 10, "weight": 2},
}
REFERENCE = {"name": edits, "grade": lambda a, b: a != b, "size": lambda a, b: min(abs(a - b) / 10, 1)}
records = st.fixed_dictionaries(
    {"name": st.text("abcя", min_size=1, max_size=7)},
    optional={"grade": st.sampled_from(["A+", "A-"]), "size": st.integers(-9, 9)},
)


@pytest.fixture(scope="module")
def ruled():
    return settled([{"name": "ab", "grade": "A+", "size": 1}], refine__fields=RULES).space


@pytest.fixture(scope="module")
def crowd():
    rows = people(300)[0]
    space = settled(rows).space
    return space, read(space, rows)


@given(records, records)
def test_rules_give_the_weighted_mean_of_the_fields_that_both_have(ruled, one, other):
    shared = [field for field in RULES if field in one and field in other]
    apart = [REFERENCE[field](one[field], other[field]) for field in shared]
    expected = np.average(apart, weights=[RULES[field]["weight"] for field in shared])
    assert distance(ruled, one, other) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rule", "one", "other", "expected"),
    [
        ({"compare": "tokens"}, "garden tools ltd", "Ltd, Garden Tools", 0),
        ({"compare": "tokens"}, "garden", "kitchen sink", pytest.approx(0.93, abs=0.07)),
        ({"compare": "exact"}, "617-555-0101", "(617) 5550101", 0),
        ({"compare": "exact"}, -1.5, 1.5, 1),
        ({"compare": "date"}, "2020-01-01", "Jan 16, 2020", 0.5),
        ({"compare": "date", "scale": 1}, "2020-01-01 06:00", "2020-01-01T12:00:00Z", 0.25),
        ({"compare": "number", "scale": 100}, "1,000", 1025, 0.25),
        # A thousandth of a degree at the equator is 111.2 m, across the date line too.
        ({"compare": "geo"}, [0, 179.9995], [0, -179.9995], 0.1112),
        ({"compare": "geo", "scale": 100}, "10.5, 3", "10.501, 3", 1),
    ],
    ids=str,
)
def test_each_comparison(rule, one, other, expected):
    rows = [{"field": one}, {"field": other}]
    found = distance(settled(rows, refine__fields={"field": rule}).space, *rows)
    assert found == (pytest.approx(expected, abs=1e-4) if isinstance(expected, int | float) else expected)


@pytest.mark.parametrize("name", ["at", "at.lat,at.lon"])
def test_a_rule_can_name_several_fields(name):
    rows = [{"at": {"lon": 3, "lat": 10}}, {"at": {"lon": 3, "lat": 10.001}}]
    space = settled(rows, refine__fields={name: {"compare": "geo"}}).space
    assert distance(space, *rows) == pytest.approx(0.1112, abs=1e-4)


def test_rules_can_change_under_a_stored_model():
    rows = [{"name": "mill", "zip": "10000", "price": 1.25}, {"name": "hall", "zip": "10002", "price": 1.26}]
    shape = settled(rows)
    rules = {"zip": {"compare": "number", "scale": 4}, "price": {"compare": "edit"}}
    changed = shape.run_with(with_defaults(config.build({"input.kind": "record", "refine.fields": rules})))
    assert distance(changed.space, *rows) == pytest.approx((0.5 + 0.25) / 2)
    assert list(read(changed.space, rows)) == list(read(shape.space, rows))


@pytest.mark.parametrize("rules", [{}, {"first": {"compare": "edit"}, "last": {"compare": "edit"}}])
def test_swapped_fields_cost_little(rules):
    rows = [{"first": "Ada", "last": "Lovelace"}, {"first": "Lovelace", "last": "Ada"}]
    assert 0 < distance(settled(rows, refine__fields=rules).space, *rows) <= 0.1


def test_agreeing_on_next_to_nothing_is_no_match(crowd):
    space, values = crowd
    full = next(record for record in space.plain(values) if len(record) == 8)
    assert distance(space, full, {"town": full["town"]}) > space.link_threshold()
    assert distance(space, {"town": full["town"]}, {"town": full["town"].upper()}) > space.link_threshold()
    assert distance(space, {"town": "Oslo"}, {"surname": "Curie"}) == 1


def test_a_distance_does_not_depend_on_the_other_pairs(crowd, monkeypatch):
    space, values = crowd
    left, right = np.random.default_rng(0).integers(len(values), size=(2, 1000))
    together = space.expensive(values, left, right)
    assert (space.expensive(values, right[:9], left[:9]) == together[:9]).all()
    monkeypatch.setattr(compare, "_CELLS_AT_ONCE", 1)
    assert (space.expensive(values, left, right) == together).all()


def test_coordinates_do_not_depend_on_the_other_records(crowd):
    space, values = crowd
    assert np.allclose(space.coordinates(values)[5], space.coordinates(values[5:6])[0])


def test_the_center_is_the_most_typical_member():
    names = [
        *("lone pine",),
        *("red mill", "old red mill"),
        *("blue gate", "blue gate inn"),
        *("north star cafe bar", "north star cafe", "star cafe"),
    ]
    rows = [{"name": name} for name in names]
    space = settled(rows).space
    centers = space.typical(
        read(space, rows), np.array([1.0, 1, 1, 2, 1, 1, 1, 1]), np.array([0, 1, 3, 5, 8])
    )
    assert [center["name"] for center in centers] == [
        "lone pine",
        "old red mill",
        "blue gate",
        "north star cafe",
    ]
