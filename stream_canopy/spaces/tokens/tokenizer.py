"""Strings to hashed tokens. Stored models hold these hashes, so what a string gives must never change."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.base import Ints
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.tokens.hashes import BASIS, code_points, extend
from stream_canopy.spaces.tokens.rows import ENTRY, Rows, sort_span, starts_of

_UNKNOWN, _GAP, _LETTER, _IDEOGRAPH, _UNSPACED, _SYMBOL, _SILENT = range(7)

_IDEOGRAPHS = ((0x3005, 0x3007), (0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF))
# Thai, Lao, Tibetan, Myanmar, Khmer and kana put no spaces between words; Korean joins particles to them.
_UNSPACED_SCRIPTS = ((0x0E00, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0xAC00, 0xD7AF))
_VARIATION_SELECTORS = ((0xFE00, 0xFE0F), (0xE0100, 0xE01EF))
_EMOJI = ((0x2600, 0x27BF), (0x1F000, 0x1FAFF))
_ZERO_WIDTH_SPACE = 0x200B

# Filled as characters are met: classing all of Unicode would take longer than most jobs.
_classes = np.zeros(0x110000, np.uint8)

_SPACE = ord(" ")
_SHORT = 192  # tokens in a row


def fold(text: str) -> str:
    """One spelling for text that differs only in case, width or how its accents are encoded."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def tokenize(texts: Sequence[str], ngrams: bool = False) -> Rows:
    """Each text's tokens, weighted by how often they occur.

    A token is a word or, with `ngrams`, three characters of a word that has a space put at each end. Scripts
    without spaces give each pair of neighbouring characters. An ideograph or an emoji is also a token alone.
    """
    pieces = [_tokenize(codes, edges, ngrams) for codes, edges in code_points(list(map(fold, texts)))]
    lengths, entries = zip(*((piece.lengths, piece.entries) for piece in pieces), strict=True)
    return Rows(starts_of(np.concatenate(lengths)), np.concatenate(entries))


def _tokenize(codes: NDArray[np.uint32], edges: Ints, ngrams: bool) -> Rows:
    classes = _classes.take(codes)
    if not classes.all():
        for code in np.unique(codes[classes == _UNKNOWN]).tolist():
            _classes[code] = _class_of(code)
        classes = _classes.take(codes)
    starts, tokens = np.zeros(len(edges), np.int64), np.empty(2 * len(codes), np.int64)
    _split(codes, classes, edges, ngrams, starts, tokens)
    return count_tokens(starts, tokens)


def count_tokens(starts: Ints, tokens: Ints) -> Rows:
    """Rows from runs of tokens in any order and with repeats. It sorts `tokens` in place."""
    rows = Rows(np.zeros(len(starts), np.int64), np.empty(starts[-1], ENTRY))
    _count(starts, tokens, *rows)
    return Rows(rows.starts, rows.entries[: rows.starts[-1]])


def _class_of(code: int) -> int:
    def among(ranges: tuple[tuple[int, int], ...]) -> bool:
        return any(low <= code <= high for low, high in ranges)

    # Ranges come first, and unassigned characters count as letters, so that Pythons with different
    # editions of Unicode agree.
    if among(_IDEOGRAPHS):
        return _IDEOGRAPH
    if among(_EMOJI):
        return _SYMBOL
    category = unicodedata.category(chr(code))
    if among(_VARIATION_SELECTORS) or (category == "Cf" and code != _ZERO_WIDTH_SPACE):
        return _SILENT
    if category[0] in "LMN" or category == "Cn":
        return _UNSPACED if among(_UNSPACED_SCRIPTS) else _LETTER
    return _GAP


@kernel
def _split(
    codes: NDArray[np.uint32],
    classes: NDArray[np.uint8],
    edges: Ints,
    ngrams: bool,
    starts: Ints,
    tokens: Ints,
) -> None:
    count = 0
    for row in range(len(edges) - 1):
        # `word`, `one` and `two` hash the current word, its last character and its last two.
        word = one = two = BASIS
        previous, run = _GAP, 0
        for position in range(edges[row], edges[row + 1]):
            code, kind = codes[position], classes[position]
            if kind == _SILENT:
                continue
            unspaced = kind in (_IDEOGRAPH, _UNSPACED)
            if previous == _LETTER and kind != _LETTER:
                tokens[count] = extend(two, _SPACE) if ngrams else word
                count += 1
            elif previous == _UNSPACED and run == 1 and not unspaced:
                tokens[count] = one
                count += 1
            if kind == _LETTER:
                if previous != _LETTER:
                    word, one = BASIS, extend(BASIS, _SPACE)
                elif ngrams:
                    tokens[count] = extend(two, code)
                    count += 1
                word = extend(word, code)
            elif unspaced and run > 0:
                tokens[count] = extend(one, code)
                count += 1
            one, two = extend(BASIS, code), extend(one, code)
            if kind in (_IDEOGRAPH, _SYMBOL):
                tokens[count] = one
                count += 1
            previous, run = kind, run + 1 if unspaced else 0
        starts[row + 1] = count


@kernel
def _count(edges: Ints, tokens: Ints, starts: Ints, entries: NDArray[Any]) -> None:
    count = 0
    ordered, ties = np.empty(_SHORT, np.int64), np.zeros(_SHORT, np.int64)
    for row in range(len(edges) - 1):
        first, size = edges[row], edges[row + 1] - edges[row]
        if size > _SHORT:
            sort_span(tokens, first, first + size)
        else:
            # Counting the smaller tokens is quadratic, but runs in vector registers and never mispredicts.
            for i in range(size):
                token, rank = tokens[first + i], 0
                for other in range(np.uint64(first), np.uint64(first + size)):
                    rank += tokens[other] < token
                ordered[rank + ties[rank]] = token
                ties[rank] += 1
            for i in range(size):
                tokens[first + i], ties[i] = ordered[i], 0
        for position in range(edges[row], edges[row + 1]):
            if position == edges[row] or tokens[position] != tokens[position - 1]:
                entries[count].token, entries[count].weight = tokens[position], 0.0
                count += 1
            entries[count - 1].weight += 1.0
        starts[row + 1] = count
