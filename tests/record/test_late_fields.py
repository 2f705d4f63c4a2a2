"""With `input.fields: auto`, fields that the warm-up did not have."""

import uuid

import numpy as np
import pytest

from benchmarks.people import people
from benchmarks.records import score
from stream_canopy.engine.shape import Shape
from stream_canopy.spaces.documents import Columns, Documents
from tests.record.support import distance, read, refined, settled

KNOWN = ("id", "given_name", "surname", "town")
ANN = {"given_name": "Ann", "surname": "Lovelace", "town": "Marlow"}
HERS = {"phone": "0207 946 0123", "contact": {"email": "ann@example.com"}, "born": "1971-03-02"}
ANOTHERS = {"phone": "0161 555 8874", "contact": {"email": "lovey@mail.test"}, "born": "1998-11-24"}


def warm_up():
    return [{key: row[key] for key in KNOWN if key in row} for row in people(300)[0]]


@pytest.fixture(scope="module")
def shape():
    return settled(warm_up(), input__ignore=["source"])


def test_namesakes_are_told_apart(shape):
    retyped = HERS | {"phone": "(0207) 9460123"}
    hers, again, anothers = refined([ANN | HERS, ANN | retyped, ANN | ANOTHERS], shape)[1]
    assert hers == again != anothers
    assert distance(shape.space, ANN | HERS, ANN | retyped) == pytest.approx(0)
    assert distance(shape.space, ANN | HERS, ANN) == pytest.approx(0)


def test_records_with_only_late_fields_are_matched(shape):
    hers, again, anothers = refined([HERS, HERS | {"born": "1971-03-20"}, ANOTHERS], shape)[1]
    assert hers == again != anothers


def test_they_are_stored_and_read_back_the_same(shape):
    values = read(shape.space, [ANN | HERS | {"id": 7, "source": "crm"}, ANN, ANOTHERS])
    assert shape.space.plain(values[:1]) == [
        ANN | {"born": "1971-03-02", "contact.email": "ann@example.com", "phone": "0207 946 0123"}
    ]
    other = Shape.unpack(shape.pack()).space
    assert list(other.unpack(shape.space.pack(values))) == list(values)
    assert list(read(other, [ANN])) == list(values[1:2])
    assert list(other.read(Columns({key: [cell] for key, cell in ANOTHERS.items()}, 1))[0]) == list(
        values[2:]
    )


def test_bookkeeping_fields_change_no_cluster():
    rows = people(2000)[0]
    shape = settled(rows[:1000])
    noisy = [
        row
        | {"producer": "customer service portal", "region": "europe west", "schema": "version seven"}
        | {"seen": f"2024-05-01T{n % 24:02}:{n % 60:02}:07Z", "trace": str(uuid.UUID(int=n**11))}
        for n, row in enumerate(rows)
    ]
    plain = refined(rows, shape)[1]
    assert score(plain, refined(noisy, shape)[1]).f1 > 0.995
    left, right = np.arange(1000), np.arange(1000, 2000)
    before, after = (shape.space.expensive(read(shape.space, own), left, right) for own in (rows, noisy))
    assert (after >= before - 1e-9).mean() > 0.99


def test_named_fields_are_all_that_is_read():
    space = settled(warm_up(), input__fields=list(KNOWN[1:])).space
    assert space.plain(read(space, [ANN | HERS])) == [ANN]
    assert list(space.read(Documents([HERS]))[1]) == [0]


def test_with_rules_they_are_not_compared():
    space = settled(warm_up(), refine__fields={"surname": {}, "town": {}}).space
    assert distance(space, ANN | HERS, ANN | ANOTHERS) == 0
