import datetime
import decimal
import io
import json
import random

import fastavro
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from stream_canopy.errors import SettingsError, Unavailable
from stream_canopy.formats.messages import MessageReader
from tests.formats.reading import decode, run_of, settings_of, vectors
from tests.formats.schemas import SchemaServer


def record(name, /, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": kind} for key, kind in fields.items()],
    }


def avro(schema, value):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


POINT = record("Point", id="long", vector={"type": "array", "items": "float"})
ROW = {"id": 7, "vector": [0.5, 2.0]}
BODY = avro(POINT, ROW)


@pytest.fixture
def registry():
    with SchemaServer() as server:
        yield server


def test_the_schema_may_be_named_in_the_prefix_or_a_header_and_is_fetched_once(registry):
    by_id, by_guid = registry.add(POINT)
    values = [by_id + BODY, by_guid + BODY, BODY, BODY]
    headers = [None, [], [("__value_schema_id", by_id)], [("other", b"x"), ("__value_schema_id", by_guid)]]
    reader = MessageReader(settings_of(format="avro", schema_registry={"url": registry.url}))
    for _ in range(2):
        decoded = reader.decode([run_of(values, headers=headers)])
        assert (decoded.ids, vectors(decoded.documents)) == (["7"] * 4, [[0.5, 2]] * 4)
    assert len(registry.requests) == 2


def test_what_confluents_own_serializer_writes_is_read(registry):
    registry.add(POINT)
    client = SchemaRegistryClient({"url": registry.url})
    serialize = AvroSerializer(client, conf={"auto.register.schemas": False, "use.latest.version": True})
    value = serialize(ROW, SerializationContext("records", MessageField.VALUE))
    assert vectors(decode([value], format="avro", schema_registry={"url": registry.url}).documents) == [
        [0.5, 2]
    ]


def test_json_schema_beside_plain_json(registry):
    frame, _ = registry.add({"type": "object"}, schemaType="JSON")
    assert decode([frame + json.dumps(ROW).encode(), ROW], schema_registry={"url": registry.url}).ids == [
        "7",
        "7",
    ]


def test_references_and_logical_types(registry):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
    item, when = record("Item", price=price), {"type": "long", "logicalType": "timestamp-millis"}
    registry.add(item, "item")
    reference = {"name": "Item", "subject": "item", "version": 1}
    frame, _ = registry.add(record("Sale", at=when, item="Item"), references=[reference])
    sale = {
        "at": datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC),
        "item": {"price": decimal.Decimal("1.25")},
    }
    value = frame + avro(record("Sale", at=when, item=item), sale)
    decoded = decode([value], format="avro", time="at", schema_registry={"url": registry.url})
    assert (decoded.times.tolist(), vectors(decoded.documents, "item.price")) == ([1767225600], [[1.25]])


def test_debezium_in_avro_with_avro_keys(registry):
    key_schema = record("Key", number="long")
    envelope = record(
        "Envelope", before=["null", record("Value", name="string")], after=["null", "Value"], op="string"
    )
    key = registry.add(key_schema, "records-key")[0] + avro(key_schema, {"number": 12})
    insert = registry.add(envelope)[0] + avro(envelope, {"before": None, "after": {"name": "Ann"}, "op": "c"})
    given = {
        "kind": "record",
        "format": "avro",
        "envelope": "debezium",
        "schema_registry": {"url": registry.url},
    }
    decoded = decode([insert, None, None, None], [key, key, (12).to_bytes(8), key[:5]], **given)
    assert (decoded.ids, decoded.deleted.tolist()) == (["12"] * 3, [False, True, True])
    assert "the key cannot be read" in decoded.rejected[3]


def test_what_no_wait_would_mend_is_rejected(registry):
    frame, _ = registry.add(POINT)
    cases = {
        b"\0\0\0\0\x63" + BODY: "no schema 99",
        frame + BODY[:-3]: "cut short",
        frame + BODY + b"x": "left over",
        b'{"id": 1}': "input.format: avro",
        registry.add("syntax", schemaType="PROTOBUF")[0] + BODY: "PROTOBUF",
        registry.add({"type": "unheard"})[0] + BODY: "not valid Avro",
        registry.add(record("Node", next=["null", "Node"]))[0] + b"\2" * 500_000: "recursive",
        registry.add({"type": "array", "items": "null"})[0] + b"\xfe" * 8 + b"\1": "hold nothing",
    }
    decoded = decode([*cases, frame + BODY], format="avro", schema_registry={"url": registry.url})
    assert decoded.ids == ["7"]
    for words, reason in zip(cases.values(), decoded.rejected.values(), strict=True):
        assert words in reason


def test_bytes_that_begin_like_a_guid_do_not_stall_a_registry_that_has_none(registry):
    registry.has_guids = False
    values = [b"\1" + b"junk" * 8, registry.add(POINT)[0] + BODY]
    decoded = decode(values, format="avro", schema_registry={"url": registry.url})
    assert decoded.ids == ["7"] and "has no schema 6a756e6b" in decoded.rejected[0]


def test_random_bytes_under_a_schema_are_read_or_rejected(registry):
    frame, _ = registry.add(record("Any", a=["null", POINT, "string"], b={"type": "map", "values": "bytes"}))
    luck = random.Random(0)
    values = [frame + bytes(luck.choices(b"\0\0\1\2\4\x80\xff", k=luck.randrange(14))) for _ in range(3000)]
    decoded = decode(values, format="avro", schema_registry={"url": registry.url})
    assert len(decoded) + len(decoded.rejected) == 3000
    assert 0 < len(decoded) < 3000


@pytest.mark.parametrize(
    "failure",
    [
        (500, {"error_code": 50001}),
        (429, b""),
        (404, b"<html>"),
        (404, {"error_code": 404}),
        (200, b"<html>"),
        (200, {}),
    ],
)
@pytest.mark.parametrize("by_guid", [False, True])
def test_an_outage_is_waited_out_and_rejects_nothing(registry, failure, by_guid):
    runs = [run_of([registry.add(POINT)[by_guid] + BODY])]
    reader = MessageReader(settings_of(format="avro", schema_registry={"url": registry.url}))
    registry.failure = failure
    with pytest.raises(Unavailable, match="Schema Registry"):
        reader.decode(runs)
    registry.failure = None
    assert reader.decode(runs).ids == ["7"]


def test_credentials_are_sent_and_never_shown():
    with SchemaServer() as registry:
        registry.login, value = b"ann:s3cret", registry.add(POINT)[0] + BODY
        assert decode(
            [value], schema_registry={"url": registry.url, "username": "ann", "password": "s3cret"}
        ).ids
        wrong = {"url": registry.url.replace("//", "//ann:hunter2@")}
        with pytest.raises(Unavailable, match="username and password") as refused:
            decode([value], schema_registry=wrong)
    with pytest.raises(Unavailable, match="cannot read") as down:
        decode([value], schema_registry=wrong)
    assert "hunter2" not in f"{refused.value}{down.value}"


@pytest.mark.parametrize("given", [{"format": "avro"}, {"schema_registry": {"url": "registry:8081"}}])
def test_settings_that_cannot_work_are_refused_at_the_start(given):
    with pytest.raises(SettingsError, match=r"input\.schema_registry\.url"):
        MessageReader(settings_of(**given))
