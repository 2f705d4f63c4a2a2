import datetime
import struct

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_canopy.config import InputSettings
from stream_canopy.spaces.documents import Columns, Documents, feature_paths
from tests.formats.reading import vectors

MEANINGS = [
    (1.5, [1.5]),
    (7, [7.0]),
    ([1, 2.5], [1.0, 2.5]),
    ([], []),
    ("2.5", [2.5]),
    ("[1,2]", [1.0, 2.0]),
    (struct.pack("<2f", 0.5, 4), [0.5, 4.0]),
    (None, "v is missing"),
    (True, "v is not numeric: it holds a boolean"),
    ([1, False], "v is not numeric: it holds a boolean"),
    ([1, None], "v is not numeric: it holds null"),
    ([[1, 2]], "v is not numeric: it holds a list"),
    ({"a": 1}, "v is not numeric: it holds an object"),
    ("x", "v is not numeric: it holds text"),
    ("1_000", "v is not numeric: it holds text"),
    (10**400, "v has a number too large for float64"),
    ([10**400], "v has a number too large for float64"),
    (b"abcde", "v has bytes that are not a whole number of float32 values"),
]


@pytest.mark.parametrize(("value", "meaning"), MEANINGS, ids=range(len(MEANINGS)))
def test_what_a_value_means_as_numbers(value, meaning):
    assert vectors(Documents([{"v": value}]), "v") == [meaning]


@given(st.lists(st.sampled_from(MEANINGS), max_size=40), st.data())
def test_a_value_means_the_same_among_others_and_after_joining_and_taking(cases, data):
    cut = data.draw(st.integers(0, len(cases)))
    order = data.draw(st.permutations(range(len(cases))))[: data.draw(st.integers(0, len(cases)))]
    values = [value for value, _ in cases]
    joined = Documents.join(
        [Documents([{"v": v} for v in values[:cut]]), Columns({"v": values[cut:]}, len(values) - cut)]
    )
    assert vectors(joined, "v") == [meaning for _, meaning in cases]
    taken = joined.take(order)
    assert vectors(taken, "v") == [cases[row][1] for row in order]
    assert dict(taken.paths()) == Documents([{"v": values[row]} for row in order]).paths()


def test_columns_are_plain_data_whatever_was_decoded():
    odd = [
        2**70,
        float("nan"),
        b"\x00\xff",
        datetime.date(2026, 1, 2),
        {1: (2, 3)},
        msgspec.msgpack.Ext(5, b"a"),
    ]
    column = Documents([{"v": value} for value in odd]).column("v")
    assert column == [str(2**70), None, "00ff", "2026-01-02", {"1": [2, 3]}, "61"]
    assert Documents([{"v": 1}, {"v": 2**70}]).column("v") == [1, str(2**70)]


@pytest.mark.parametrize("row", [{"a": {"b": {"c": 1}}}, {"a.b": {"c": 1}}, {"a": {"b.c": 1}}, {"a.b.c": 1}])
def test_every_listed_path_can_be_followed(row):
    for documents in (Documents([row]), Columns({key: [value] for key, value in row.items()}, 1)):
        assert dict(documents.paths()) == {"a.b.c": 1}
        assert documents.column("a.b.c") == [1]


@pytest.mark.parametrize("odd", [{}, {"a": None}, {"a": "text"}, {"a": {"b": None}}])
def test_a_path_gives_each_document_its_own_value_beside_odd_ones(odd):
    rows = [{"a": {"b": 0}}, odd, {"a.b": 2}, {"a": {"b": 3}, "a.b": 4}, odd | {"a.b": 5}]
    assert Documents(rows).column("a.b") == [0, None, 2, 3, 5]


def test_a_gap_in_the_first_record_does_not_reorder_the_features():
    documents = Documents([{"id": 1, "y": 2, "meta": {"a": 1}}, {"id": 2, "x": 1, "y": 2, "meta": {"a": 1}}])
    assert feature_paths(InputSettings(ignore=["meta"]), documents, "vector") == ["x", "y"]


def test_bare_values_take_the_models_fields():
    assert vectors(Documents.of([[1, 2], np.array([3, 4]), {"e": [5, 6]}], ["e"]), "e") == [
        [1, 2],
        [3, 4],
        [5, 6],
    ]
    assert vectors(Documents.of(np.eye(2), ["e"]), "e") == [[1, 0], [0, 1]]
    assert vectors(Documents.of(np.eye(2), ["lat", "lon"]), "lon") == [[0], [1]]
    assert Documents.of(["hello"], ["log.message"]).column("log.message") == ["hello"]
