import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest

from benchmarks import records as suite
from benchmarks.people import people
from benchmarks.records import score
from stream_canopy.spaces.record.calibrate import USUAL_LINK, reweigh, valley
from tests.record.support import clustered, forms, refined, settled

ROWS, ENTITIES = people(1500, seed=1)


def in_order(order):
    return [ROWS[row] for row in order], ENTITIES[order]


def firsts_first():
    firsts = np.unique(ENTITIES, return_index=True)[1]
    return np.concatenate([firsts, np.setdiff1d(np.arange(len(ROWS)), firsts)])


@pytest.mark.parametrize(
    ("order", "warmup"),
    [
        pytest.param(np.arange(len(ROWS)), 10_000, id="all of it"),
        pytest.param(np.arange(len(ROWS)), 20, id="20 rows"),
        pytest.param(np.arange(len(ROWS)), 150, id="a tenth"),
        pytest.param(firsts_first(), 600, id="no duplicates"),
        pytest.param(np.argsort(ENTITIES), 300, id="sorted by person"),
        pytest.param(np.argsort([row.get("town", "") for row in ROWS]), 300, id="sorted by town"),
    ],
)
def test_people_are_found_whatever_the_warmup(order, warmup):
    rows, entities = in_order(order)
    scores = score(entities, clustered(rows, canopy__warmup=warmup))
    assert scores.precision > 0.97
    assert scores.recall > 0.8  # most of the rest have moved house


def test_records_that_say_little_must_agree_closely():
    luck = Random(0)
    rows = [{field: f"{luck.randrange(12):02}{field}" for field in "abcdef"} for _ in range(3000)]
    assert settled(rows).space.link_threshold() < 0.28


def test_relatives_are_not_taken_for_duplicates_when_there_are_none():
    assert len(set(clustered(people(2000, repeats=0)[0]))) == 2000


def test_the_order_of_the_warmup_makes_no_difference_to_the_thresholds():
    fields = ["given_name", "surname", "born", "street", "town"]
    one, other = (settled(rows, input__fields=fields) for rows in (ROWS[:400], ROWS[399::-1]))
    assert (one.t1, one.t2, one.space.link_threshold()) == (other.t1, other.t2, other.space.link_threshold())


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
def test_canopies_lose_next_to_nothing_against_all_pairs(metric):
    rows, entities = in_order(np.argsort(ENTITIES)[:300])
    (few, restricted), (every, unrestricted) = (
        refined(rows, settled(rows, canopy__metric=metric, **radii))
        for radii in ({}, {"canopy__t1": 2, "canopy__t2": 2})
    )
    assert score(entities, restricted).f1 >= score(entities, unrestricted).f1 - 0.005
    assert every.report.distances == every.report.unrestricted > 17 * few.report.distances


def test_a_handful_of_records():
    rows = [
        {"name": "Corner Bakery", "city": "Boston", "phone": "617-555-0101"},
        {"name": "Korner Bakery", "city": "Boston", "phone": 6175550101},
        {"name": "Bakery, Corner", "city": "boston"},
        {"name": "Café Olé", "city": "Denver", "phone": "303 555 0188"},
        {"name": "CAFE OLE", "phone": "3035550188"},
        {"name": "Harbour Books", "city": "Boston", "phone": "617-555-9876"},
    ]
    assert clustered(rows) == clustered(rows, input__fields=["name"]) == [0, 0, 0, 1, 1, 2]
    assert clustered(rows[:1]) == [0]


@pytest.mark.parametrize(
    "rows",
    [
        [
            "北京大学|北京市海淀区颐和园路5号",
            "北京大学|北京海淀区颐和园路5号",
            "清华大学|北京市海淀区双清路30号",
        ],
        [
            "Большой театр|Театральная площадь 1",
            "БОЛЬШОЙ ТЕАТР|Театральная пл. 1",
            "Эрмитаж|Дворцовая площадь 2",
        ],
        ["วัดพระแก้ว|ถนนหน้าพระลาน", "วัดพระแกว|ถนนหน้าพระลาน", "วัดอรุณ|ถนนวังเดิม"],
        ["المتحف المصري|ميدان التحرير", "المتحف المصرى|ميدان التحرير", "برج القاهرة|شارع البرج"],
    ],
)
def test_any_script(rows):
    assert clustered([dict(zip(("name", "address"), row.split("|"), strict=True)) for row in rows]) == [
        0,
        0,
        1,
    ]


def test_a_serial_number_is_set_aside():
    luck = Random(0)
    rows = [
        {"name": row.get("street"), "town": row.get("town"), "born": row.get("born")} for row in ROWS[:600]
    ]
    rows = [row for row in rows if any(row.values())]
    stamped = [row | {"row": f"{luck.getrandbits(64):x}"} for row in rows]
    assert list(forms(settled(stamped))) == ["name", "town", "born"]
    assert score(clustered(rows), clustered(stamped)).f1 > 0.97


def test_whole_numbers_that_differ_a_little_between_duplicates_are_amounts():
    luck = Random(0)
    shops = [(row["email"], luck.randrange(9999), luck.randrange(9999)) for row in people(150, repeats=0)[0]]
    rows = [{"name": name, "sales": sales + luck.randrange(50), "box": box} for name, sales, box in shops * 2]
    assert forms(settled(rows)) == {"name": "text", "sales": "number", "box": "code"}


@pytest.mark.parametrize(
    "settings", [{}, {"refine__method": "kmeans", "refine__clusters": 3}, {"refine__method": "em"}], ids=str
)
def test_numbers_and_categories_together(settings):
    luck = Random(0)
    # The first two differ only in their numbers, and the last two only in their categories.
    kinds = [(25, 30_000, "free", "north"), (60, 90_000, "free", "north"), (60, 90_000, "paid", "south")]
    rows = [
        {
            "age": round(luck.gauss(age, 1.5)),
            "income": str(round(luck.gauss(income, 2000))),
            "plan": plan,
            "area": area,
        }
        for age, income, plan, area in kinds * 80
    ]
    assert score([0, 1, 2] * 80, clustered(rows, **settings)).f1 > 0.98


def test_only_the_named_fields_decide():
    rows = [
        {"email": f"user{number % 40}@example.com", "street": row.get("street")}
        for number, row in enumerate(ROWS[:120])
    ]
    found = clustered([*rows, {"street": "1 High Street"}], refine__fields={"email": {"compare": "exact"}})
    assert found == [*range(40)] * 3 + [40]


@pytest.mark.parametrize(
    ("duplicates", "others", "low", "high"), [(0.08, 0.35, 0.15, 0.27), (0.3, 0.75, 0.42, 0.62)]
)
def test_the_threshold_goes_in_the_valley(duplicates, others, low, high):
    luck = np.random.default_rng(0)
    distances = np.concatenate(
        [luck.normal(duplicates, duplicates / 4, 500), luck.normal(others, 0.04, 2000)]
    )
    assert low < valley(distances, 2500, 0.7).link < high
    assert valley(distances, 2500, USUAL_LINK).link <= USUAL_LINK


def test_columns_that_change_together_share_a_weight():
    luck = np.random.default_rng(0)
    matches, misses = ((luck.random((3, 500)) < chance)[[0, 1, 1, 2]] * 1.0 for chance in (0.1, 0.8))
    matches[3] = misses[3]
    alone, twin, _, useless = reweigh(np.ones(4), matches, misses)
    assert alone > 1.3 * twin > 2 * useless


def test_scores_count_pairs():
    assert score([0, 0, 0, 1], ["a", "a", "b", "b"]) == (0.4, 0.5, 0.5, 1 / 3)


def test_the_generator_repeats_itself():
    assert people(50, seed=3)[0] == people(50, seed=3)[0] != people(50, seed=4)[0]


def test_the_example_finds_each_paper():
    example = Path(suite.EXAMPLE).with_name("deduplicate_citations.py")
    printed = subprocess.run([sys.executable, example], check=True, capture_output=True, text=True).stdout
    assert [line.split()[1] for line in printed.splitlines()] == ["5"] * 6
