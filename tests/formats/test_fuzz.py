"""Nothing that a message or a file holds may crash its reader, and the quick paths change no answer."""

import contextlib
import json
import random
import struct
from datetime import UTC, timedelta, timezone

import msgpack
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_canopy.errors import InputError
from stream_canopy.formats import vectors as quick
from stream_canopy.formats.files import read_file
from stream_canopy.formats.messages import MessageReader
from stream_canopy.formats.outputs import encode_rejections
from stream_canopy.formats.times import read_times
from tests.formats.reading import run_of, settings_of, vectors

SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=5)
DATA = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=6,
)
OPTIONS = {"time": "t", "group_by": "g", "where": {"w": {"not": 1}}, "mode": "upsert"}
ODD_KEYS = [None, b"", b"\0\0\0\1", b"\xfe", b'"a"', b'{"id": 1}', b"Struct{id=2}"]
FORMS = {
    "json": ("json", lambda row: json.dumps(row).encode()),
    "float64": ("msgpack", msgpack.packb),
    "float32": ("msgpack", lambda row: msgpack.packb(row, use_single_float=True)),
    "integers": ("msgpack", lambda row: msgpack.packb(row | {"vector": [1, 2.5, -300]})),
    "json fields": ("json", lambda row: json.dumps(as_fields(row)).encode()),
    "msgpack fields": ("msgpack", lambda row: msgpack.packb(as_fields(row))),
    "bin": ("msgpack", lambda row: msgpack.packb(row | {"vector": struct.pack("<3f", *row["vector"])})),
}


def usual(number):
    return {"id": number, "vector": [number / 7, -1.5, 1e-9], "t": number, "g": "a", "w": number % 5}


def as_fields(row):
    x, y, z = (
        row["vector"] if isinstance(row["vector"], list) and len(row["vector"]) == 3 else [row["vector"]] * 3
    )
    return row | {"vector": x, "y": y, "z": z}


def damaged(data, luck, alphabet=range(256)):
    data = bytearray(data)
    for _ in range(luck.randint(1, 3)):
        place = luck.randrange(len(data) + 1)
        data[place : place + luck.choice([0, 1, 1, 1, 4])] = luck.choices(
            alphabet, k=luck.choice([0, 1, 1, 1])
        )
    return bytes(data)


def outcome(decoded):
    """Everything that a worker learns from each message. Text, so that NaN equals NaN."""
    documents = decoded.documents
    columns = list(map(documents.column, ["vector", "w", "extra", "extra.a"]))
    msgspec.json.encode([columns, decoded.ids, decoded.groups, list(documents.paths())])
    msgspec.msgpack.encode(columns)
    columns += (vectors(documents, field) for field in ("vector", "y", "z"))
    content = dict(zip(decoded.document_rows().tolist(), zip(*columns, strict=True), strict=True))
    records = zip(decoded.rows.tolist(), decoded.ids, decoded.times, decoded.groups, strict=True)
    placed = {row: repr((*rest, content.get(row))) for row, *rest in records}
    return placed, decoded.rejected, decoded.filtered, dict(documents.paths())


def check_both_ways(values, format, keys=None):
    reader, run = MessageReader(settings_of(format=format, **OPTIONS)), run_of(values, keys)
    assert quick.parse_vectors([value or b"" for value in values], format)
    decoded = reader.decode([run])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quick, "_FEWEST_MESSAGES", 10**9)
        assert outcome(decoded) == outcome(reader.decode([run]))
    assert len(encode_rejections([run], decoded.rejected, "topic")[0]) == len(decoded.rejected)
    return decoded


@pytest.mark.parametrize("form", FORMS)
def test_damaged_messages_read_the_same_both_ways(form):
    (format, encode), luck = FORMS[form], random.Random(form)
    alphabet = b'{}[]",:.-+e019 \\unt\xff' if format == "json" else range(256)
    values = [encode(usual(number)) for number in range(3000)]
    keys = [damaged(b'{"id":"a","b":[1]}', luck) for _ in values]
    for number in range(len(values)):
        if number % 10:
            values[number] = damaged(values[number], luck, alphabet) if number % 50 != 1 else None
    decoded = check_both_ways(values, format, keys)
    assert 300 < len(decoded) < 3000


@pytest.mark.parametrize("form", ["json", "float64", "json fields"])
@settings(max_examples=25)
@given(st.lists(st.dictionaries(st.sampled_from([*usual(0), "extra"]), DATA, max_size=3), max_size=10))
def test_fields_of_any_type_read_the_same_both_ways(form, changes):
    format, encode = FORMS[form]
    rows = [usual(number) for number in range(40)]
    for number, changed in enumerate(changes, 1):
        rows[number] |= changed
    check_both_ways(list(map(encode, rows)), format)


@given(
    st.lists(st.sampled_from([b"a", "é".encode(), b"S"]) | st.sampled_from(ODD_KEYS), min_size=1, max_size=3)
)
def test_a_key_gives_the_same_id_in_any_company(keys):
    reader, value = MessageReader(settings_of()), b'{"vector": [1]}'
    together = reader.decode([run_of([value] * len(keys), keys)]).ids
    assert together == reader.decode([run_of([value] * (len(keys) + 1), [*keys, b"\xff"])]).ids[:-1]


@given(
    st.lists(st.datetimes(timezones=st.sampled_from([None, UTC, timezone(timedelta(hours=-5))])), min_size=1)
)
def test_a_stamp_gives_the_same_time_in_any_company(moments):
    stamps, fallback = [moment.isoformat() for moment in moments], np.zeros(len(moments) + 1)
    times, problems = read_times(stamps, fallback[1:], "t")
    beside_a_number, its_problems = read_times([*stamps, 1], fallback, "t")
    assert (times.tolist(), problems) == (beside_a_number.tolist()[:-1], its_problems)


def test_an_integer_as_wide_as_a_float_is_not_read_as_one():
    rows = [usual(number) for number in range(40)]
    rows[2]["vector"][0] = 2**40
    decoded = check_both_ways(list(map(msgpack.packb, rows)), "msgpack")
    assert [2**40, -1.5, 1e-9] in vectors(decoded.documents)


def test_the_quick_path_gives_the_numbers_as_sent():
    sent = np.random.default_rng(0).normal(size=(100, 300)) * 10.0 ** np.arange(-150, 150)
    for format, encode in (FORMS["json"], FORMS["float64"]):
        documents, positions = quick.parse_vectors([encode({"vector": row}) for row in sent.tolist()], format)
        assert (len(positions), vectors(documents)) == (100, sent.tolist())


@given(
    st.lists(
        st.tuples(
            st.fixed_dictionaries({"op": st.sampled_from("cudt") | DATA, "before": DATA, "after": DATA}), DATA
        ),
        max_size=8,
    )
)
def test_any_change_event_is_read_or_rejected(pairs):
    values, keys = ([json.dumps(pair[side]).encode() for pair in pairs] for side in (0, 1))
    decoded = MessageReader(settings_of(envelope="debezium", mode="upsert")).decode([run_of(values, keys)])
    assert sorted([*decoded.rows.tolist(), *decoded.rejected]) == list(range(len(pairs)))


@pytest.mark.parametrize("kind", ["vector", "record"])
@pytest.mark.parametrize("suffix", ["csv", "txt"])
def test_a_damaged_table_is_read_or_refused(tmp_path, kind, suffix):
    luck, path, read = random.Random(kind + suffix), tmp_path / f"table.{suffix}", 0
    samples = [
        b'id,x,y\n1,"1,5",2\n"a\nb",3.5,[4]\n',
        b"T\n\nx;y\n1,5;2\n3;4\n",
        b"1 2\n3 4\n",
        b"vector\n1\n",
    ]
    for _ in range(400):
        path.write_bytes(
            damaged(damaged(luck.choice(samples), luck, b'",;\n\r\t .1x(-[\0\xff#'), luck, b'",;\n')
        )
        with contextlib.suppress(InputError):
            for chunk in read_file(path, settings_of(kind=kind)):
                assert sorted([*chunk.rows.tolist(), *chunk.rejected]) == list(range(len(chunk.piece.lines)))
                for field in chunk.documents.paths():
                    assert (
                        len(vectors(chunk.documents, field))
                        == len(chunk.documents.column(field))
                        == len(chunk)
                    )
                read += len(chunk)
    assert read > 200
