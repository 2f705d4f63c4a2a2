"""Splits log lines into words and masks the values among them, in one pass that never goes back.

Stored models depend on what a line gives here, so it must never change.
"""

import string
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.base import Flags, Ints
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.tokens.hashes import BASIS, Lookup, code_points, extend, hash_of, locate
from stream_canopy.spaces.tokens.rows import spans, starts_of

MASK = "<*>"
VALUE = 0  # stands in for the hash of a masked word

# A longer line keeps this many words from its start and its end, where a stack trace names its cause.
HEAD, TAIL = 192, 64
_LONGEST_WORD = 120

_ALNUM, _DIGIT, _UPPER, _LOWER, _NOT_HEX, _JOINER, _DOT, _SLASH, _AT, _WIDE, _ENDS_PATH = (
    1 << n for n in range(11)
)
_COLON, _OPEN, _CLOSE, _LESS, _STAR, _MORE = map(ord, ":()<*>")
_PLAIN, _DATE, _UNIT, _DOMAIN = range(4)


def _character_flags() -> NDArray[np.uint16]:
    flags = np.full(0x10000, _ALNUM | _NOT_HEX, np.uint16)
    # Thai, Lao, Chinese, Japanese, Korean and emoji: each character is a word.
    for low, high in ((0x0E00, 0x0F00), (0x2600, 0x27C0), (0x2E80, 0x10000)):
        flags[low:high] = _WIDE | _NOT_HEX | _ENDS_PATH
    for low, high in ((0, 0xC0), (0x2000, 0x2600), (0x3000, 0x3005), (0x3008, 0x3020), (0xFE00, 0xFF21)):
        flags[low:high] = _NOT_HEX | _ENDS_PATH
    for characters, value in (
        ("!#%&*:=?^", _NOT_HEX),
        ("-+~$", _NOT_HEX | _JOINER),
        (".", _NOT_HEX | _JOINER | _DOT),
        ("/\\", _NOT_HEX | _JOINER | _SLASH),
        ("@", _NOT_HEX | _JOINER | _AT),
        ("_", _NOT_HEX | _ALNUM),
        (string.ascii_lowercase, _NOT_HEX | _ALNUM | _LOWER),
        (string.ascii_uppercase, _NOT_HEX | _ALNUM | _UPPER),
        ("abcdef", _ALNUM | _LOWER),
        ("ABCDEF", _ALNUM | _UPPER),
        (string.digits, _ALNUM | _DIGIT),
    ):
        flags[list(map(ord, characters))] = value
    return flags


def _special_words() -> tuple[NDArray[np.int32], Ints, Ints]:
    """A lookup's buckets and hashes, and what each word is."""
    dates = (
        "January February March April May June July August September October November December "
        "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
    )
    units = (
        "B kB KB MB GB TB KiB MiB GiB TiB byte bytes ns us µs ms s sec secs second seconds min mins minute "
        "minutes hour hours day days AM PM UTC GMT"
    )
    words = {spelling: _DATE for word in dates.split() for spelling in (word, word[:3])}
    words |= dict.fromkeys(units.split(), _UNIT)
    words |= dict.fromkeys(("com", "net", "org", "edu", "gov", "io", "local", "internal"), _DOMAIN)
    lookup = Lookup.of(np.array(list(map(hash_of, words))))
    return lookup.starts, lookup.hashes, np.array(list(words.values()))[lookup.places]


_FLAGS, _SPECIAL = _character_flags(), _special_words()


class Words(NamedTuple):
    """Line i has `hashes[starts[i]:starts[i + 1]]`, in order, with one VALUE for each run of values."""

    starts: Ints
    hashes: Ints
    states: Flags  # of each word: whether it looks like `FAILED`, `started` or `onResume` more than a name
    tags: Ints  # of each line; lines with different tags are never alike

    @property
    def lengths(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> Ints:
        return np.repeat(np.arange(len(self.tags)), self.lengths)

    def take(self, lines: Ints) -> "Words":
        starts, positions = spans(self.starts, lines)
        return Words(starts, self.hashes[positions], self.states[positions], self.tags[lines])


def masked_words(lines: list[str], tags: Ints) -> Words:
    starts, hashes, states, _ = _split(lines, located=False)
    return Words(starts, hashes, states, tags)


def located_words(lines: list[str]) -> list[list[tuple[int, int, int]]]:
    """For each line, the hash, start and end of every word and every value."""
    starts, hashes, _, places = _split(lines, located=True)
    found = list(zip(hashes.tolist(), *places.tolist(), strict=True))
    return [found[start:end] for start, end in pairwise(starts.tolist())]


def _split(lines: list[str], located: bool) -> tuple[Ints, Ints, Flags, Ints]:
    pieces = []
    for codes, edges in code_points(lines):
        starts, places = np.zeros(len(edges), np.int64), np.empty((2, len(codes) * located), np.int64)
        hashes, states = np.empty(len(codes), np.int64), np.empty(len(codes), np.bool_)
        _scan(codes, edges, _FLAGS, *_SPECIAL, starts, hashes, states, places)
        pieces.append(
            [np.diff(starts), *(part[..., : starts[-1]].copy() for part in (hashes, states, places))]
        )
    lengths, hashes, states, places = (np.concatenate(parts, -1) for parts in zip(*pieces, strict=True))
    return starts_of(lengths), hashes, states, places


@kernel
def _scan(
    codes: NDArray[np.uint32],
    edges: Ints,
    table: NDArray[np.uint16],
    buckets: NDArray[np.int32],
    special: Ints,
    meanings: Ints,
    starts: Ints,
    hashes: Ints,
    states: Flags,
    places: Ints,
) -> None:
    """Every line ends in a space, so looking ahead stops there."""

    def flags(position: int) -> int:
        return table[min(codes[np.uint64(position)], np.uint32(0xFFFF))]

    def meaning_of(word: np.uint64) -> int:
        found = locate(buckets, special, np.int64(word))
        return meanings[found] if found >= 0 else _PLAIN

    located, count = places.shape[1] > 0, 0
    for line in range(len(edges) - 1):
        at, first, after_value = edges[line], count, False
        while at < edges[line + 1]:
            start, seen = at, flags(at)
            word, value, path, state = BASIS, False, False, False
            if seen & _ALNUM:
                dots = slashes = 0
                ending, here = BASIS, seen
                while here & _ALNUM or (here & _JOINER and flags(at + 1) & _ALNUM):
                    word, ending = extend(word, codes[at]), extend(ending, codes[at])
                    if here & (_DOT | _SLASH):
                        dots, slashes, ending = dots + (here & _DOT > 0), slashes + (here & _SLASH > 0), BASIS
                    seen, at = seen | here, at + 1
                    here = flags(at)
                length, colon = at - start, codes[at] == _COLON
                # a/b/c, logs/app.txt, C:\ and https://
                path = slashes > 1 or (slashes > 0 and dots > 0)
                path |= colon and flags(at + 1) & _SLASH > 0 and (length == 1 or flags(at + 2) & _SLASH > 0)
                if seen & _DIGIT:
                    value = not (seen & _LOWER and codes[at] == _OPEN and codes[at + 1] == _CLOSE)
                elif seen & _AT or length > _LONGEST_WORD:
                    value = True
                elif dots:
                    port = colon and flags(at + 1) & _DIGIT > 0
                    value = ((dots > 1 or port) and not seen & _UPPER) or meaning_of(ending) == _DOMAIN
                elif not seen & _NOT_HEX and length >= 8:
                    value = True
                elif not seen & _NOT_HEX and (length == 2 or length == 4):
                    # A group of a MAC or IPv6 address that happens to have no digit.
                    value = start > edges[line] and codes[start - 1] == _COLON and after_value
                    if colon and (codes[at + 1] == _COLON or not flags(at + 1) & _NOT_HEX):
                        value |= codes[at + 1] == _COLON or not flags(at + 2) & _NOT_HEX
                if not value and not path:
                    meaning = meaning_of(word) if after_value or seen & _UPPER else _PLAIN
                    if meaning == _UNIT and after_value:
                        continue
                    value = meaning == _DATE
                    state = seen & _UPPER > 0 and (not seen & _LOWER or flags(start) & _LOWER > 0)
                    state |= length > 4 and _is_participle(codes, at)
            elif seen & _WIDE:
                word, at = extend(word, codes[at]), at + 1
            elif seen & _SLASH and not (start > edges[line] and codes[start - 1] == _LESS):
                path, at = True, at + 1
            elif codes[at] == _LESS and codes[at + 1] == _STAR and codes[at + 2] == _MORE:
                value, at = True, at + 3
            else:
                at += 1
                continue

            if path:
                known = at
                while not flags(at) & _ENDS_PATH:
                    at += 1
                while at > known and (codes[at - 1] == _COLON or flags(at - 1) & _DOT):
                    at -= 1
            value |= path
            if located or not (value and after_value):
                hashes[count], states[count] = VALUE if value else np.int64(word), state and not value
                if located:
                    places[0, count], places[1, count] = start - edges[line], at - edges[line]
                count += 1
            after_value = value

        if count == first:
            hashes[count], states[count] = VALUE, False
            if located:
                places[0, count] = places[1, count] = -1
            count += 1
        if count - first > HEAD + TAIL + 1:
            count = _drop_middle(hashes, states, places, first + HEAD, count - TAIL)
        starts[line + 1] = count


@kernel
def _drop_middle(hashes: Ints, states: Flags, places: Ints, start: int, end: int) -> int:
    """Makes one value of the words from `start` to `end`, moves the tail up, and gives its new end."""
    located = places.shape[1] > 0
    hashes[start], states[start] = VALUE, False
    if located:
        places[1, start] = places[1, end - 1]
    for word in range(TAIL):
        hashes[start + 1 + word], states[start + 1 + word] = hashes[end + word], states[end + word]
        if located:
            places[0, start + 1 + word], places[1, start + 1 + word] = (
                places[0, end + word],
                places[1, end + word],
            )
    return start + 1 + TAIL


@kernel(inline="always")
def _is_participle(codes: NDArray[np.uint32], end: int) -> bool:
    if codes[end - 1] == ord("d"):
        return codes[end - 2] == ord("e")
    return codes[end - 1] == ord("g") and codes[end - 2] == ord("n") and codes[end - 3] == ord("i")
