import json
import struct
import time

import msgpack
import numpy as np
import pytest

from stream_canopy.errors import SettingsError
from stream_canopy.formats import limits
from stream_canopy.formats.decoded import to_batch
from stream_canopy.formats.messages import MessageReader
from stream_canopy.formats.outputs import encode_rejections
from stream_canopy.spaces import space_type
from tests.formats.reading import STAMP, decode, run_of, settings_of, vectors

GOOD = {"vector": [1, 2]}


def nested(levels):
    return b'{"vector":[1],"a":' + b"[" * (levels - 1) + b"1" + b"]" * (levels - 1) + b"}"


@pytest.mark.parametrize("padding", [0, 100])
def test_bad_messages_are_rejected_with_their_bytes_and_the_rest_go_on(padding):
    bad = [b"\xff\xfe", b'{"vector": "x"}', b"", b"[" * 100_000 + b"]" * 100_000]
    runs = [run_of([GOOD, *bad[:2]], partition=3, first=10), run_of([*bad[2:], *[GOOD] * (1 + padding)])]
    settings = settings_of()
    decoded, kind = MessageReader(settings).decode(runs), space_type(settings)
    batch, rows, rejected = to_batch(decoded, kind(settings, kind.settle(settings, decoded.documents)))
    assert batch.ids[:2] == ["3:10", "0:2"]
    assert rows.tolist() == [0, *range(5, 6 + padding)]
    assert batch.values.tolist() == [[1, 2]] * (2 + padding)
    _, values, headers = encode_rejections(runs, rejected, "records")
    assert values == bad
    assert [(dict(h)["partition"], dict(h)["offset"]) for h in headers] == [
        (b"3", b"11"),
        (b"3", b"12"),
        (b"0", b"0"),
        (b"0", b"1"),
    ]
    for reason, words in zip(rejected.values(), ["not JSON", "not numeric", "empty", "nested"], strict=True):
        assert words in reason


@pytest.mark.parametrize(
    ("value", "format", "words"),
    [
        (b'{"vector":[1]}', "msgpack", "it is JSON; set input.format: json"),
        (msgpack.packb(GOOD), "json", "it is msgpack; set input.format: msgpack"),
        (b'\0\0\0\0\7{"vector":[1]}', "json", "set input.schema_registry.url"),
        (b"Jan 2 sshd: failed", "json", "set input.format: text"),
        (b'{"text":"caf\xe9"}', "json", "UTF-8"),
        (b"17", "json", "a number, not an object"),
        (b'{"a":1},{"a":2}', "json", "not JSON"),
        (b"\xdd\xff\xff\xff\xff", "msgpack", "not msgpack"),
    ],
)
def test_the_reason_names_the_format_and_the_setting(value, format, words):
    assert words in decode([value], format=format).rejected[0]


def test_reasons_hold_nothing_of_the_record():
    values = [
        b'{"secret',
        {"id": ["secret"]},
        {"t": "secret", "g": 1},
        {"g": {"secret": 1}},
        {"g": 1, "vector": "secret"},
    ]
    decoded = decode(values, time="t", group_by="g")
    reasons = [*decoded.rejected.values(), *vectors(decoded.documents)]
    assert len(reasons) == 5
    assert "secret" not in " ".join(reasons)


def test_each_limit_admits_its_own_figure_and_refuses_one_more():
    def sized(size):
        return b'{"text":"' + b"x" * (size - 11) + b'"}'

    assert list(decode([sized(limits.MESSAGE_BYTES), sized(limits.MESSAGE_BYTES + 1)]).rejected) == [1]
    assert list(decode([nested(limits.NESTING), nested(limits.NESTING + 1)] * 2).rejected) == [1, 3]
    assert len(decode([nested(limits.NESTING), nested(limits.NESTING + 1)] * 20)) == 20
    assert list(decode([{"id": "é" * (limits.ID_LENGTH + more)} for more in (0, 1)]).rejected) == [1]
    groups = [{"g": "g" * (limits.GROUP_LENGTH + more)} for more in (0, 1)]
    assert list(decode(groups, group_by="g").rejected) == [1]


def test_what_python_and_javascript_write_beyond_json_is_read():
    decoded = decode([json.dumps({"id": "a\ud83d", "age": float("nan"), "vector": [float("inf")]}).encode()])
    assert (decoded.ids, decoded.documents.column("age"), vectors(decoded.documents)) == (
        ["a?"],
        [None],
        [[np.inf]],
    )


def test_msgpack_vectors_of_every_form():
    values = [
        msgpack.packb({"vector": struct.pack("<2f", 0.5, 2), 7: "a key that is not text"}),
        msgpack.packb({"vector": [0.5, 2.0]}, use_single_float=True),
        msgpack.packb([0.5, 2]),
    ]
    documents = decode(values, format="msgpack").documents
    assert vectors(documents) == [[0.5, 2]] * 3
    assert documents.paths() == {"vector": 3}


def test_plain_lines():
    decoded = decode([b'GET / "200"\r\n', b"caf\xe9"], kind="log", format="text")
    assert decoded.documents.column("text") == ['GET / "200"', "caf\ufffd"]


@pytest.mark.parametrize(
    ("named", "key", "expected"),
    [
        ("a", b"k", "a"),
        (0, b"k", "0"),
        (7.0, None, "7"),
        (2**70, None, str(2**70)),
        (None, "é".encode(), "é"),
        (None, b"007", "007"),
        (None, b'"a"', "a"),
        (None, b"{a", "{a"),
        (None, (300).to_bytes(8), "300"),
        (None, b"\xff\x00\x01", "ff0001"),
        (None, b'{"tenant":"t","id":7}', "7"),
        (None, b'{"tenant":"t|","no":7}', "t\\||7"),
        (None, b"", "0:0"),
        (None, None, "0:0"),
    ],
)
def test_the_id_is_the_field_else_the_key_else_the_position(named, key, expected):
    assert decode([{"id": named, **GOOD}], [key]).ids == [expected]


def test_ids_that_cannot_be_used():
    rejected = decode([{"id": ""}, {"id": [1]}, GOOD], [b"k", b"k", b"k" * 600]).rejected
    assert list(rejected.values()) == [
        "the id is empty",
        "the id must be text or a number, not a list",
        "the id is longer than the limit of 512 characters",
    ]


def test_a_null_deletes_where_records_are_kept_and_is_skipped_elsewhere():
    values, keys = [{"g": "x", **GOOD}, None, None, {"g": 5, **GOOD}], [b"a", b"a", None, b"b"]
    kept = decode(values, keys, mode="upsert", group_by="g")
    assert (kept.ids, kept.groups, kept.deleted.tolist()) == (
        ["a", "a", "b"],
        ["x", "", "5"],
        [False, True, False],
    )
    assert (len(kept.documents), kept.document_groups()) == (2, ["x", "5"])
    assert kept.rejected == {2: "a deletion needs id (input.id) in its key"}
    events = decode(values, keys, group_by="g")
    assert (events.ids, events.skipped, events.rejected, events.deleted) == (["a", "b"], 2, {}, None)


def test_a_refused_record_after_a_deletion_keeps_the_columns_in_step():
    settings = settings_of(mode="upsert")
    kind = space_type(settings)
    decoded = decode([None, {"vector": "x"}, GOOD, None], [b"a", b"b", b"c", b"d"], mode="upsert")
    batch, rows, rejected = to_batch(decoded, kind(settings, kind.settle(settings, decoded.documents)))
    assert (batch.ids, batch.deleted.tolist(), rows.tolist(), list(rejected)) == (
        ["a", "c", "d"],
        [True, False, True],
        [0, 2, 3],
        [1],
    )


@pytest.mark.parametrize(
    "written",
    [
        1767225600.5,
        1767225600_500,
        1767225600_500_000,
        1767225600_500_000_000,
        "1767225600500",
        "2026-01-01T00:00:00.5Z",
        "2026-01-01 00:00:00,500",
        "2026-01-01t02:00:00.500000000+02:00",
        "2026-01-01 00:00:00.5 UTC",
    ],
)
def test_times(written):
    assert decode([{"at": {"t": written}}, GOOD], time="at.t").times.tolist() == [1767225600.5, STAMP]


@pytest.mark.parametrize("written", ["01/02/2026", "", -5, 1e30, 10**30, True, [1], "0001-01-01"])
def test_what_is_no_time_is_rejected(written):
    assert "t (input.time)" in decode([{"t": written}], time="t").rejected[0]


def test_a_message_with_no_timestamp_is_of_now():
    run, before = run_of([GOOD]), time.time()
    run.timestamps = [-1]
    assert before <= MessageReader(settings_of()).decode([run]).times[0] <= time.time()


LOGS = [
    {"id": "a", "level": "ERROR", "http": {"status": 503}, "ok": False, "tags": ["db", "eu"]},
    {"id": "b", "level": "WARN", "http": {"status": "404"}, "ok": "TRUE"},
    {"id": "c", "level": "error", "http": {"status": 200.0}, "ok": 1},
    {"id": "d", "level": {"odd": []}},
]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"level": "ERROR"}, "a"),
        ({"level": ["ERROR", "WARN"]}, "ab"),
        ({"level": {"in": ["WARN"]}}, "b"),
        ({"level": {"not": ["ERROR", "WARN"]}}, "cd"),
        ({"http.status": [404, "200"]}, "bc"),
        ({"http": {"status": {">=": 404, "lt": 503}}}, "b"),
        ({"http.status": None}, "d"),
        ({"ok": True}, "b"),
        ({"tags": "eu", "ok": False}, "a"),
        ({"id": {"gt": "b"}}, "cd"),
    ],
)
def test_where_counts_what_it_leaves_out(where, expected):
    decoded = decode(LOGS, where=where)
    assert ("".join(decoded.ids), decoded.filtered, decoded.rejected) == (expected, 4 - len(expected), {})


def test_a_filtered_record_is_never_rejected():
    decoded = decode(
        [{"id": "", "t": "never"}], where={"level": "ERROR"}, time="t", group_by="g", mode="upsert"
    )
    assert (len(decoded), decoded.filtered, decoded.rejected) == (0, 1, {})


def test_an_update_that_leaves_the_filter_deletes_the_record():
    decoded = decode([{"id": 1, "live": True}, {"id": 1, "live": False}], where={"live": True}, mode="upsert")
    assert (decoded.ids, decoded.deleted.tolist(), decoded.filtered) == (["1", "1"], [False, True], 1)


@pytest.mark.parametrize("where", [{"a": {"gt": [1]}}, {"a": [[1]]}, {"a": {}}])
def test_a_condition_that_means_nothing_is_refused(where):
    with pytest.raises(SettingsError, match=r"input\.where\.a"):
        decode([], where=where)


def test_a_record_with_no_group_is_rejected():
    assert decode([GOOD], group_by="shop").rejected == {0: "shop (input.group_by) is missing"}


def change(op, before=None, after=None):
    return {"op": op, "before": before, "after": after, "source": {"table": "people"}, "ts_ms": 1}


def wrapped(payload):
    return {"schema": {"type": "struct"}, "payload": payload}


@pytest.mark.parametrize("wrap", [wrapped, lambda payload: payload])
@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ({"id": 7}, "7"),
        ({"number": 12}, "12"),
        ({"shop": "s", "id": 7}, "s|7"),
        (b"Struct{shop=s,id=7}", "s|7"),
    ],
)
def test_a_debezium_delete_and_its_tombstone_have_the_id_of_the_insert(wrap, key, expected):
    row = {"id": 7, "name": "Ann"}
    # Postgres fills the columns outside the primary key with blanks in a delete.
    events = [
        change("r", after=row),
        change("u", row, row | {"name": "Anne"}),
        change("d", {"id": 0, "name": ""}),
    ]
    key = key if isinstance(key, bytes) else wrap(key)
    decoded = decode([*map(wrap, events), None], [key] * 4, kind="record", envelope="debezium")
    assert decoded.ids == [expected] * 4
    assert decoded.deleted.tolist() == [False, False, True, True]
    assert decoded.documents.column("name") == ["Ann", "Anne"]


def test_debezium_with_another_column_as_the_id():
    row = {"id": 7, "email": "a@example.com"}
    values = [change("c", after=row), change("d", row), None, change("d", {"id": 7})]
    decoded = decode(values, [{"id": 7}] * 4, kind="record", envelope="debezium", id="email")
    assert decoded.ids == ["a@example.com"] * 2
    assert decoded.rejected == dict.fromkeys([2, 3], "a deletion needs email (input.id) in its key")


def test_debezium_events_that_change_no_row_say_so():
    values = [change("t"), change("m"), change("c"), {"name": "Ann"}, b"{", change("c", after={"id": 1})]
    decoded = decode(values, kind="record", envelope="debezium")
    assert decoded.ids == ["1"]
    words = ["truncated", "changes no row", "no `after`", "input.envelope", "not JSON"]
    assert all(word in reason for word, reason in zip(words, decoded.rejected.values(), strict=True))
