"""Finds the values in log lines that no mask can know, such as user names, by how much they vary.

A *skeleton* is a line with some of its words masked. It is a template if enough different words fill each of
its blanks. Skeletons are compared by a hash that is a sum over the words, so the work is linear in the words.
"""

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.base import Flags, Floats, Ints
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.masks import VALUE, Words
from stream_canopy.spaces.tokens.hashes import Lookup, locate, mix, scramble

# A blank takes this many different words, and more if it has fewer than `_CONTEXT` fixed words to itself.
_FEWEST_FILLERS, _CONTEXT = 4, 3
# `started` and `FAILED` are more often what a line says than whom it is about, so they count for less.
_STATE_SHARE = 0.25
# Where a masked value fills the blank too, the words count for more.
_BESIDE_A_VALUE = 4
# A line's words are tried as blanks together if its others are in this many times as many lines.
_RARER = 3
_ROUNDS = 8
_PLACE_SHIFT = 52


class Vocabulary:
    """What a warm-up showed: the words that are fixed in a template, and the templates with blanks."""

    def __init__(self, words: Ints, templates: Ints) -> None:
        self.templates = templates
        self._lookups = (*Lookup.of(words)[:2], *Lookup.of(templates)[:2])

    def apply(self, words: Words) -> tuple[Ints, Ints]:
        """Masks, in place, what fills the blanks of known templates.

        Gives the hash of each line, and of its *outline*: the skeleton that has only the known words.
        """
        lines, outlines = np.empty((2, len(words.tags)), np.int64)
        _apply(*self._lookups, words.starts, words.hashes, _frames(words), lines, outlines)
        return lines, outlines


NOTHING_KNOWN = Vocabulary(np.empty(0, np.int64), np.empty(0, np.int64))


def skeletons(words: Words) -> Ints:
    """The hash of each line as it stands."""
    return NOTHING_KNOWN.apply(words)[0]


def masked(words: Words, blanks: Flags) -> Words:
    return words._replace(hashes=np.where(blanks, VALUE, words.hashes))


def merge_values(words: Words) -> Words:
    """Makes one value of each run of them."""
    kept = np.append(True, (words.hashes[1:] != VALUE) | (words.hashes[:-1] != VALUE))
    kept[words.starts[:-1]] = True
    starts = np.append(0, np.cumsum(kept))[words.starts]
    return Words(starts, words.hashes[kept], words.states[kept], words.tags)


def find_templates(words: Words, known: Ints) -> tuple[Words, Ints]:
    """The lines' templates, and which each line has. `known` skeletons need no evidence."""
    copies = np.arange(len(words.tags))
    for rounds_left in range(_ROUNDS, -1, -1):
        _, firsts, inverse = np.unique(skeletons(words), return_index=True, return_inverse=True)
        words, copies = words.take(firsts), inverse[copies]
        if not rounds_left:
            break
        blanks, known = _blanks(words, known)
        if not blanks.any():
            break
        words = masked(words, blanks)
    return words, copies


def _frames(words: Words) -> Ints:
    return mix(words.tags + words.lengths)


def _terms(words: Words, hashes: Ints) -> Ints:
    places = np.arange(words.starts[-1]) - np.repeat(words.starts[:-1], words.lengths)
    return mix(hashes ^ places << _PLACE_SHIFT)


_scramble = kernel(inline="always")(scramble)


@kernel
def _apply(
    word_buckets: NDArray[np.int32],
    known_words: Ints,
    template_buckets: NDArray[np.int32],
    templates: Ints,
    starts: Ints,
    hashes: Ints,
    frames: Ints,
    lines: Ints,
    outlines: Ints,
) -> None:
    for line in range(len(lines)):
        whole = outline = np.uint64(frames[line])
        for at in range(starts[line], starts[line + 1]):
            place = at - starts[line] << _PLACE_SHIFT
            term = _scramble(np.uint64(hashes[at] ^ place))
            whole += term
            known = locate(word_buckets, known_words, hashes[at]) >= 0
            outline += term if known else _scramble(np.uint64(VALUE ^ place))
        if whole != outline and locate(template_buckets, templates, np.int64(outline)) >= 0:
            whole = outline
            for at in range(starts[line], starts[line + 1]):
                if locate(word_buckets, known_words, hashes[at]) < 0:
                    hashes[at] = VALUE
        lines[line], outlines[line] = whole, outline


def _blanks(words: Words, known: Ints) -> tuple[Flags, Ints]:
    """One round: the words to mask, and `known` with the templates that were found."""
    owners, firsts, fixed = words.owners, words.starts[:-1], words.hashes != VALUE
    terms, lines = _terms(words, words.hashes), skeletons(words)
    changes = _terms(words, np.full(len(terms), VALUE)) - terms  # to a line's hash, by masking the word
    sizes = np.bincount(owners, fixed)[owners]
    worth = np.where(words.states, _STATE_SHARE, 1.0) * fixed

    # Each word alone.
    alone = lines[owners] + changes
    places = _terms(words, np.ones(len(terms), np.int64))
    blank = np.unique(alone + places, return_inverse=True)[1]
    boost = np.where(np.bincount(blank, ~fixed) > 0, _BESIDE_A_VALUE, 1)
    support = (np.bincount(blank, worth) * boost)[blank] / _needed(np.ones(len(terms)), sizes - 1) * fixed

    # A line's rarest words together, since lines with several blanks may never differ in just one.
    _, word, lines_with = np.unique(terms + _frames(words)[owners], return_inverse=True, return_counts=True)
    order = np.lexsort((np.where(fixed, lines_with[word], np.inf), owners))
    frequency, rank = lines_with[word[order]], np.arange(len(order)) - firsts[owners] + 1
    running = np.cumsum(changes[order])
    together = lines[owners] + running - (running - changes[order])[firsts][owners]
    jumps = (rank > 1) & (rank < sizes) & (np.roll(frequency, -1) >= _RARER * frequency)
    cuts = _least_rank(jumps, rank, firsts)[owners]
    tried = np.flatnonzero(rank <= cuts)
    found = _filled(
        together[firsts[owners[tried]] + cuts[tried] - 1],
        changes[order[tried]],
        places[order[tried]],
        worth[order[tried]] / _needed(cuts[tried], sizes[tried] - cuts[tried]),
    )

    known = np.unique(np.concatenate([known, alone[support >= 1], found]))
    # A line takes the best template that one word leads to; else the one that masks the fewest.
    support = (1 + support) * (np.isin(alone, known) & fixed)
    best = np.lexsort((-support, owners))[firsts]
    blanks = np.zeros(len(terms), np.bool_)
    blanks[best] = support[best] > 0
    fewest = _least_rank(np.isin(together, known) & (rank < sizes), rank, firsts) * ~blanks[best]
    blanks[order[rank <= fewest[owners]]] = True
    return blanks, known


def _needed(blanks: Floats | Ints, fixed: Floats | Ints) -> Floats:
    """How many different words must fill each blank of a skeleton with this many blanks and fixed words."""
    return _FEWEST_FILLERS * blanks * np.maximum(1, _CONTEXT * blanks / np.maximum(fixed, 1e-9)) ** 2


def _least_rank(chosen: Flags, rank: Ints, firsts: Ints) -> Ints:
    """Of each line's chosen words; 0 if it has none."""
    none = len(rank) + 1
    return np.minimum.reduceat(np.where(chosen, rank, none), firsts) % none


def _filled(skeleton: Ints, filler: Ints, place: Ints, support: Floats) -> Ints:
    """The skeletons in which, at every place, the distinct fillers' support comes to 1."""
    distinct = np.unique(skeleton + filler, return_index=True)[1]
    _, firsts, blank = np.unique((skeleton + place)[distinct], return_index=True, return_inverse=True)
    short = np.bincount(blank, support[distinct]) < 1 - 1e-9
    return np.setdiff1d(skeleton, skeleton[distinct[firsts[short]]])
