import json

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_canopy.engine.batch import Assignments
from stream_canopy.formats.outputs import encode_assignments, encode_events, encode_rejections
from tests.formats.reading import run_of

LOADS = {"json": json.loads, "msgpack": msgpack.unpackb}
formats = pytest.mark.parametrize("format", LOADS)


def assignments_of(canopies, **more):
    count = len(canopies)
    return Assignments(
        np.arange(count),
        [f'é"{row}' for row in range(count)],
        np.cumsum([0, *map(len, canopies)]),
        [canopy for joined in canopies for canopy in joined],
        np.arange(count) == 0,
        np.array([np.nan, 0.25, 0.5][:count]),
        [None, "k", "k"][:count],
        **more,
    )


@formats
@pytest.mark.parametrize("canopies", [[["a"], ["b"]], [["a", "b"], []]])
def test_assignments(format, canopies):
    keys, values, _ = encode_assignments(assignments_of(canopies), format)
    assert keys == ['é"0'.encode(), 'é"1'.encode()]
    assert list(map(LOADS[format], values)) == [
        {"id": 'é"0', "canopies": canopies[0], "spawned": True, "distance": None, "cluster": None},
        {"id": 'é"1', "canopies": canopies[1], "spawned": False, "distance": 0.25, "cluster": "k"},
    ]


def test_groups_and_upserts_add_their_keys():
    _, [value], _ = encode_assignments(
        assignments_of([[]], groups=["g"], events=["deleted"], versions=[4]), "json"
    )
    assert json.loads(value).items() >= {"group": "g", "event": "deleted", "version": 4}.items()


@formats
def test_a_record_in_very_many_canopies_keeps_the_nearest(format):
    many = [f"canopy-{number}" for number in range(200_000)]
    keys, values, _ = encode_assignments(assignments_of([["a"], many]), format)
    small, large = map(LOADS[format], values)
    assert "truncated" not in small
    assert 400_000 < len(keys[1]) + len(values[1]) <= 900_000
    assert (large["truncated"], large["cluster"]) == (["canopies"], "k")
    assert large["canopies"] == many[: len(large["canopies"])]


@formats
@given(sizes=st.tuples(*[st.integers(0, 3000)] * 4), limit=st.integers(300, 20_000))
def test_an_event_fits_and_names_what_it_lost(format, sizes, limit):
    event = {
        "cluster": "k1",
        "event": "merged",
        "merged_into": "k2",
        "size": 12,
        "center": [0.123] * sizes[0],
        "canopies": ["c"] * sizes[1],
        "examples": [{"id": "a", "value": "é" * sizes[2]}],
        "template": "x" * sizes[3],
    }
    [key], [value] = encode_events([event], format, limit)
    sent = LOADS[format](value)
    assert key == b"k1"
    assert len(key) + len(value) <= limit
    assert {name for name in event if sent[name] != event[name]} == set(sent.get("truncated", ()))
    assert sent["center"] in (event["center"], None)
    assert (sent["event"], sent["merged_into"], sent["size"]) == ("merged", "k2", 12)


@given(st.none() | st.integers(0, 5000), st.none() | st.integers(0, 5000), st.integers(1200, 6000))
def test_a_rejected_message_is_cut_to_fit_and_says_so(key_size, value_size, limit):
    key, value = (None if size is None else b"x" * size for size in (key_size, value_size))
    [sent_key], [sent], [headers] = encode_rejections([run_of([value], [key])], {0: "é" * 2000}, "in", limit)
    assert (
        len(sent_key or b"") + len(sent or b"") + sum(len(name) + len(note) for name, note in headers)
        <= limit
    )
    notes = dict(headers)
    assert (notes["reason"].decode(), notes["topic"]) == ("é" * 500, b"in")
    whole = (sent_key, sent) == (key, value)
    assert notes.get("truncated") == (None if whole else b"%d" % ((key_size or 0) + (value_size or 0)))
