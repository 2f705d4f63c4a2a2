import math
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.people import people
from stream_canopy.engine.shape import Shape
from stream_canopy.errors import InputError, SettingsError
from stream_canopy.spaces.documents import Documents
from stream_canopy.spaces.record import cleaning
from stream_canopy.spaces.record.measures import read_date, read_number, read_place
from stream_canopy.spaces.tokens.tokenizer import tokenize
from tests.record.support import distance, forms, read, settled

SHOP = {"name": "Corner Bakery", "zip": "02134", "opened": "2019-03-14", "price": 4.5, "at": [42.35, -71.13]}
SHOPS = [
    SHOP,
    {"name": "Harbour Books", "zip": "60614", "opened": "2001-11-30", "price": 19.25, "at": [41.9, -87.6]},
]

cells = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=12)
    | st.binary(max_size=4)
    | st.from_regex(r"\d{1,4}[-/:, ]\d{1,4}[-/:, ]\d{1,20}", fullmatch=True),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["lat", "lon", "coordinates"]), inner)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "  CORNER\n bakery. "},
        {"name": "Ｃórner Bake\u00adry"},
        {"name": ["Corner", "Bakery"]},
        {"zip": 2134},
        {"zip": 2134.0},
        {"zip": "2134.0"},
        {"zip": "٠٢١٣٤"},
        {"opened": "14 March 2019"},
        {"opened": "3/14/19"},
        {"opened": 20190314},
        {"opened": "2019年3月14日"},
        {"opened": "2019-03-14T00:00:00Z"},
        {"price": "4.50"},
        {"price": "$4.50"},
        {"price": "4,5 €"},
        {"at": "42.35, -71.13"},
        {"at": {"longitude": -71.13, "latitude": "42.35"}},
        {"at": {"type": "Point", "coordinates": [-71.13, 42.35]}},
    ],
    ids=str,
)
def test_ways_of_typing_a_value_agree(change):
    space = settled(SHOPS).space
    values = read(space, [SHOP, SHOP | change])
    assert values[0].text == values[1].text
    assert values[0].tokens == values[1].tokens
    assert distance(space, SHOP, SHOP | change) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("text", "number"),
    [("1,234", 1234), ("1,23", 1.23), ("0,125", 0.125), ("1.234,5", 1234.5), ("-1e3", -1000), ("12%", 12)],
)
def test_numbers(text, number):
    assert read_number(text) == number


@pytest.mark.parametrize("text", ["", "nan", "inf", "1e999", "1_000", "1,2,3", "twelve"])
def test_what_is_not_a_number(text):
    assert math.isnan(read_number(text))


@pytest.mark.parametrize(
    ("text", "day_first", "parts"),
    [
        ("03/04/2020", False, (2020, 3, 4)),
        ("03/04/2020", True, (2020, 4, 3)),
        ("25.12.2020", False, (2020, 12, 25)),
        ("2020/04/03", True, (2020, 4, 3)),
        ("Sept. 3, 2020 1:05 pm", True, (2020, 9, 3, 13, 5)),
        ("2020-04-03T02:00:00+02:00", False, (2020, 4, 3)),
        ("(1994).", False, (1994, 1, 1)),
        ("June 1994", False, (1994, 6, 1)),
        ("1600000000", False, (2020, 9, 13, 12, 26, 40)),
        ("1600000000000", False, (2020, 9, 13, 12, 26, 40)),
    ],
)
def test_dates(text, day_first, parts):
    assert read_date(text, day_first) == datetime(*parts, tzinfo=UTC)


@pytest.mark.parametrize("text", ["2020-02-30", "soon", "12", "617-555-0101", "9" * 5000])
def test_what_is_not_a_date(text):
    assert read_date(text, False) is None


@pytest.mark.parametrize("cell", [[91, 0], [0, 0], [1], "north", {"lat": 1}, None])
def test_what_is_not_a_place(cell):
    assert math.isnan(read_place(cell)[0])


def test_cleaning_keeps_what_tells_values_apart():
    assert cleaning.words(["किताब", "कातिब", "が", "か", "Łódź", "O'Hare"]) == [
        *("किताब", "कातिब", "が", "か", "lodz", "ohare")
    ]
    assert cleaning.labels(["A+", "a-"]) == ["a+", "a-"]
    assert cleaning.written(["NA", "Na", "null", "Null", 0, False]) == ["", "Na", "", "Null", "0", "False"]


def test_the_order_of_day_and_month_comes_from_the_data():
    space = settled([{"due": f"{day}/02/2021"} for day in range(1, 29)]).space
    assert distance(space, {"due": "3/4/2021"}, {"due": "2021-04-03"}) == 0


def test_forms_come_from_the_data():
    rows = [
        row
        | {
            "plan": ("free", "paid")[number % 2],
            "balance": number * 1.37,
            "seen": f"2020-01-01 {number % 9:02}:30:00",
            "home": {"lat": 50 + number / 99, "lng": 8.5},
        }
        for number, row in enumerate(people(100, repeats=0)[0])
    ]
    assert forms(settled(rows)) == {
        **dict.fromkeys(["given_name", "surname", "street", "town", "email"], "text"),
        **{"postcode": "code", "phone": "code", "born": "day", "plan": "label"},
        **{"balance": "number", "seen": "date", "home.lat,home.lng": "geo"},
    }


def test_values_are_the_chosen_fields_as_sent():
    rows = [{"id": 1, "name": " Acme ", "size": "07", "office": {"city": "Oslo"}, "note": "x"}, {"size": 7}]
    space = settled(rows, input__ignore=["note"]).space
    assert space.plain(read(space, rows)) == [
        {"name": " Acme ", "size": "07", "office.city": "Oslo"},
        {"size": 7},
    ]


def test_records_with_nothing_to_match_on_are_rejected():
    space = settled(SHOPS, input__fields=["name", "price"]).space
    rows = [
        {},
        SHOP,
        {"name": " ", "price": "N/A"},
        {"name": "x" * 1_000_001},
        {"name": "?!", "price": "cheap"},
        SHOP,
    ]
    values, problems = space.read(Documents(rows))
    assert len(values) == 2
    assert problems == {
        **dict.fromkeys([0, 2, 4], "it has no usable value in name or price"),
        3: "its fields take more than 1,000,000 bytes",
    }


@pytest.mark.parametrize(
    ("rows", "settings", "error", "message"),
    [
        (SHOPS, {"refine__fields": {"nmae": {}}}, SettingsError, "nmae is not a field.*did you mean name"),
        (
            SHOPS,
            {"refine__fields": {"name": {"compare": "date"}}},
            SettingsError,
            "none of its values is a date",
        ),
        (SHOPS, {"input__fields": ["Name", "zip"]}, InputError, "no record has Name; did you mean name"),
        ([{"id": 1}], {}, InputError, "no field to match on"),
        ([{"name": "null"}], {}, InputError, "no record has a usable value in name"),
        ([dict.fromkeys(map(str, range(501)), 1)], {}, InputError, "501 fields"),
    ],
)
def test_mistakes_are_named(rows, settings, error, message):
    with pytest.raises(error, match=message):
        settled(rows, **settings)


def test_a_named_field_may_first_appear_after_the_warmup():
    space = settled(SHOPS, input__fields=["name", "website"]).space
    assert distance(space, SHOP | {"website": "one.example"}, SHOP | {"website": "other.test"}) > 0.1


def test_the_state_holds_nothing_of_any_one_record():
    rows = people(400)[0]
    secret = {"given_name": "Quixotic", "surname": "Zyzzyva", "phone": "0987 654321", "balance": 98765.43}
    rows = [row | {"balance": number + 0.5} for number, row in enumerate(rows)]
    shape = settled([*rows, secret, secret, secret | {"town": "Somewhere"}])
    stored = shape.pack()
    for value in secret.values():
        assert str(value).lower().encode() not in stored.lower()
        assert msgspec.msgpack.encode(value) not in stored
    for token in tokenize(["quixotic zyzzyva 987654321"]).tokens:
        assert token.tobytes() not in stored


def test_a_stored_shape_gives_the_same_distances():
    shape = settled(SHOPS)
    assert distance(Shape.unpack(shape.pack()).space, *SHOPS) == distance(shape.space, *SHOPS)


@given(st.lists(st.fixed_dictionaries(dict.fromkeys(SHOP, cells)), min_size=1, max_size=6), st.booleans())
def test_any_record_is_read_or_rejected(rows, settle_on_them):
    rows = [*rows, SHOP]
    space = settled(rows if settle_on_them else SHOPS).space
    values, problems = space.read(Documents(rows))
    assert len(values) + len(problems) == len(rows)
    assert list(space.unpack(space.pack(values))) == list(values)
    msgspec.json.encode(space.plain(values))
    assert np.isfinite(space.coordinates(values)).all()
    left, right = np.indices((len(values), len(values))).reshape(2, -1)
    apart = space.expensive(values, left, right).reshape(len(values), -1)
    assert ((apart >= 0) & (apart <= 1)).all()
    assert (apart == apart.T).all()


def test_no_records():
    space = settled(SHOPS).space
    none, pairs = read(space, []), np.empty(0, np.int64)
    assert (
        len(space.unpack([])) == len(space.coordinates(none)) == len(space.expensive(none, pairs, pairs)) == 0
    )
    assert space.typical(none, np.empty(0), np.zeros(1, np.int64)) == []
