"""The text kind, through the whole engine."""

from collections import Counter

import numpy as np
import pytest

from stream_canopy.engine.shape import Shape
from stream_canopy.errors import InputError
from stream_canopy.refine import agglomerative
from stream_canopy.spaces.tokens.space import objects
from tests.spaces.strings_support import cluster, documents, numbered, shape_of


def topics(count, each, topic_words, fillers, shuffled=True):
    """`topic_words` and `fillers` say how many words a text draws, and from how many."""
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(count), each)
    labels = random.permutation(labels) if shuffled else labels
    texts = [
        " ".join(
            [f"topic{label}word{word}" for word in random.integers(topic_words[1], size=topic_words[0])]
            + [f"filler{word}" for word in random.integers(fillers[1], size=fillers[0])]
        )
        for label in labels
    ]
    return texts, labels.tolist()


@pytest.mark.parametrize(
    ("data", "sections"),
    [
        ((10, 200, (5, 20), (5, 50)), {}),
        ((10, 200, (4, 20), (10, 15)), {}),
        ((10, 100, (6, 15), (4, 50)), {"canopy": {"metric": "jaccard"}}),
        ((10, 200, (5, 20), (5, 50), False), {"canopy": {"warmup": 200}}),
        ((2, 200, (5, 20), (5, 30)), {}),
        ((8, 40, (40, 100), (200, 600)), {}),
    ],
    ids=["ten topics", "mostly filler", "jaccard", "one topic in the warm-up", "two topics", "long texts"],
)
def test_topics_over_shared_filler_words(data, sections):
    texts, labels = topics(*data)
    found = numbered(cluster("text", texts, **sections)[1])
    pairs = Counter(zip(labels, found, strict=True)).most_common(data[0])
    assert len({cluster for (_, cluster), _ in pairs}) == len({label for (label, _), _ in pairs}) == data[0]
    assert sum(size for _, size in pairs) > 0.99 * len(texts)


def test_a_few_texts_stand_for_each_full_canopy_unless_the_threshold_is_given(monkeypatch):
    texts, labels = topics(4, 800, (6, 8), (1, 1000))
    monkeypatch.setattr(agglomerative, "AMPLE_PAIRS", 20_000)
    thinned, found = cluster("text", texts)
    given = cluster("text", texts, refine={"threshold": 0.9})[0]
    monkeypatch.setattr(agglomerative, "AMPLE_PAIRS", 10**9)
    whole = cluster("text", texts)[0]
    right = Counter(zip(labels, numbered(found), strict=True)).most_common(4)
    assert len(thinned.clusters()) == 4
    assert sum(size for _, size in right) > 0.99 * len(texts)
    assert 4 * thinned.report.distances < min(whole.report.distances, given.report.distances)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["just the one"], [0]),
        (["same again"] * 5, [0] * 5),
        (["The bank raised its rates.", "A storm is due on the coast", "Who won the cup?"], [0, 1, 2]),
        (
            [
                "The bank raised its interest rates again on Monday.",
                "Heavy rain and a storm are expected on the coast.",
                "Why did the central bank raise INTEREST RATES?",
                "The storm brought heavy rain to the north",
            ],
            [0, 1, 0, 1],
        ),
        (
            ["北京今天下大雨，交通拥堵", "央行宣布上调利率", "北京大雨导致交通拥堵", "央行再次上调存款利率"],
            [0, 1, 0, 1],
        ),
    ],
)
def test_tiny_inputs(texts, expected):
    assert numbered(cluster("text", texts)[1]) == expected


def test_ngrams_see_through_misspellings():
    texts = ["international business machines", "general electric", "internatonal busines machine"]
    assert numbered(cluster("text", texts)[1]) == [0, 1, 2]
    assert numbered(cluster("text", texts, input={"tokens": "ngrams"})[1]) == [0, 1, 0]


def test_a_threshold_that_is_set_is_a_plain_distance():
    sections = {"canopy": {"metric": "jaccard", "t1": 0.9, "t2": 0.1}}
    for threshold, expected in ((0.5, [0, 1]), (0.51, [0, 0])):
        found = cluster("text", ["a b c", "b c d"], refine={"threshold": threshold}, **sections)[1]
        assert numbered(found) == expected


def test_the_center_is_the_most_typical_member():
    texts = objects(["red apple pie", "red apple", "green apple red", "blue", "blue sky", "sky high"])
    space = shape_of("text", texts).space
    assert space.typical(texts, np.ones(6), np.array([0, 3, 6])) == ["red apple", "blue sky"]
    assert space.typical(texts, np.array([9.0, 1, 1, 1, 1, 1]), np.array([0, 3, 6]))[0] == "red apple pie"


def test_distances_do_not_depend_on_the_worker_or_on_what_it_has_read():
    texts, _ = topics(3, 30, (5, 20), (5, 30))
    shape, probes = shape_of("text", texts), objects([*texts[:9], "filler1 unseen words"])
    other = Shape.unpack(shape.pack()).space
    other.read(documents(["unseen words"] * 500 + texts[::-1]))
    assert (other.cheap(probes, probes) == shape.space.cheap(probes, probes)).all()
    assert (other.coordinates(probes)[-1] == shape.space.coordinates(probes[-1:])[0]).all()
    assert b"filler" not in shape.pack()


def test_coordinates_keep_cosines():
    texts, _ = topics(3, 20, (5, 10), (5, 30))
    space, values = shape_of("text", texts).space, objects(texts)
    rows = space.coordinates(values)
    assert np.abs(1 - rows @ rows.T - space.cheap(values, values)).mean() < 0.06


def test_unusable_texts_are_rejected_with_reasons():
    space = shape_of("text", ["fine"]).space
    values, problems = space.read(
        documents(["a", "", {}, "?!", " \n", "x" * 1_000_001, 7, ["b", {"c": "d"}]])
    )
    assert values.tolist() == ["a", "7", "b d"]
    assert problems == {
        1: "text is empty",
        2: "text is missing",
        3: "text has no words",
        4: "text is empty",
        5: "text is longer than 1,000,000 characters",
    }


def test_without_a_text_field_all_others_are_joined():
    rows = [{"id": 1, "title": "Rain", "body": "all day"}, {"id": 2, "body": "sun"}]
    assert shape_of("text", rows).space.read(documents(rows))[0].tolist() == ["Rain all day", "sun"]


@pytest.mark.parametrize(("row", "reason"), [({"id": 1}, "set input.fields"), ("", "text is empty")])
def test_a_warm_up_with_nothing_usable_says_why(row, reason):
    with pytest.raises(InputError, match=reason):
        shape_of("text", [row])


@pytest.mark.parametrize("kind", ["text", "log"])
def test_with_no_main_field_those_that_come_later_are_joined_too(kind):
    later = [{"id": 1, "title": "rain", "notes": {"b": "north", "a": "storm"}}, {"notes": "sun"}, {"id": 2}]
    values, problems = shape_of(kind, [{"title": "bank rates"}]).space.read(documents(later))
    assert (list(values), problems) == (["rain storm north", "sun"], {2: "title is missing"})
    named = shape_of(kind, [{"text": "bank rates"}]).space
    assert list(named.read(documents([{"text": "rain", "notes": "storm"}]))[0]) == ["rain"]
