"""Tokens and their weights."""

import re
from collections import Counter

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_canopy.spaces.tokens import space, weights
from stream_canopy.spaces.tokens.hashes import Lookup, hash_of
from stream_canopy.spaces.tokens.tokenizer import tokenize
from stream_canopy.spaces.tokens.weights import TfIdf, learn_idf, smooth_idf, topic_idf


def entries(rows):
    return [rows.take(np.array([row])).entries.tolist() for row in range(rows.size)]


def counted(tokens):
    return sorted(Counter(map(hash_of, tokens)).items())


def test_hashes_are_those_that_stored_models_hold():
    # The published FNV-1a value of "foobar".
    assert tokenize(["FooBar"]).tokens.tolist() == [0x85944171F73967E8 - 2**64]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.text("abAB19éЖ .,-_\n\0", max_size=60), max_size=5))
def test_words_and_trigrams_match_a_regular_expression(texts):
    words = [re.findall(r"[^\W_]+", text.lower()) for text in texts]
    trigrams = [[f" {word} "[at : at + 3] for word in row for at in range(len(word))] for row in words]
    assert entries(tokenize(texts)) == list(map(counted, words))
    assert entries(tokenize(texts, ngrams=True)) == list(map(counted, trigrams))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("北京大学", ["北", "京", "大", "学", "北京", "京大", "大学"]),
        ("买iPhone，好", ["买", "iphone", "好"]),
        ("ラーメン を", ["ラー", "ーメ", "メン", "を"]),
        ("สวัส", ["สว", "วั", "ัส"]),
        ("서울에서", ["서울", "울에", "에서"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("مرحبا، عالم", ["مرحبا", "عالم"]),
        ("STRAẞE Straße", ["strasse", "strasse"]),
        ("cafe\u0301 CAFÉ ｃａｆé", ["café"] * 3),
        ("\ufeffco\u00adop a\u200bb", ["coop", "a", "b"]),
        ("ok👍❤\ufe0f", ["ok", "👍", "❤"]),
        ("a\ud800b", ["a", "b"]),
        ("?! …", []),
    ],
)
def test_any_script(text, tokens):
    assert entries(tokenize([text])) == [counted(tokens)]


def test_a_batch_of_many_pieces_gives_what_each_text_gives_alone():
    texts = [" ".join(map(str, range(size))) for size in (3, 90_000, 0, 5, 120_000, 2)]
    assert entries(tokenize(texts)) == [counted(text.split()) for text in texts]


@pytest.mark.parametrize("idf", [smooth_idf, topic_idf])
def test_common_tokens_weigh_less_and_unseen_ones_like_the_rarest(idf):
    state = learn_idf(tokenize([f"the secret{n % 5} once{n}" for n in range(100)]), idf)
    stored = msgspec.msgpack.encode(state)
    assert b"secret" not in stored
    probes = tokenize(["the", "secret1", "once7", "never", "never " * 4])
    the, some, once, never, repeated = TfIdf(msgspec.msgpack.decode(stored)).weigh(probes).weights
    assert 0 < the < some < once == never == repeated / 2


def test_the_state_keeps_only_the_commonest_tokens(monkeypatch):
    monkeypatch.setattr(weights, "MOST_TOKENS", 2)
    state = learn_idf(tokenize(["a b c d", "a b c d", "a b"]))
    assert np.frombuffer(state["tokens"], "<i8").tolist() == sorted(map(hash_of, "ab"))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(-40, 40), unique=True))
def test_a_lookup_finds_each_hash_and_no_other(hashes):
    found = Lookup.of(np.array(hashes, np.int64)).find(np.arange(-50, 50))
    assert found.tolist() == [hashes.index(n) if n in hashes else -1 for n in range(-50, 50)]


def test_the_row_cache_spares_repeats_and_forgets_when_full(monkeypatch):
    monkeypatch.setattr(space, "CACHE_BYTES", 2000)
    asked = []
    cache = space.RowCache()
    for texts in (["a b", "c", "a b"], ["c", "d"], [], [f"word{n}" for n in range(50)], ["c"]):
        rows = cache.rows(texts, lambda missing: asked.extend(missing) or tokenize(missing))
        assert entries(rows) == entries(tokenize(texts))
    assert (asked.count("a b"), asked.count("c")) == (1, 2)
