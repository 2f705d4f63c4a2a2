"""Sparse rows of weighted tokens, and the distances between them."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.prefetch import prefetch

METRICS = ("cosine", "jaccard", "euclidean", "manhattan")
_CELLS = 2048

ENTRY = np.dtype([("token", "<i8"), ("weight", "<f8")])


class Rows(NamedTuple):
    """Row i is `entries[starts[i]:starts[i + 1]]`: distinct tokens, ascending, each with its weight."""

    starts: Ints
    entries: NDArray[Any]

    @classmethod
    def of(cls, starts: Ints, tokens: Ints, weights: Floats) -> "Rows":
        entries = np.empty(len(tokens), ENTRY)
        entries["token"], entries["weight"] = tokens, weights
        return cls(starts, entries)

    @classmethod
    def unpack(cls, packed: list[bytes]) -> "Rows":
        lengths = np.fromiter(map(len, packed), np.int64, len(packed)) // ENTRY.itemsize
        return cls(starts_of(lengths), np.frombuffer(bytearray().join(packed), ENTRY))

    def pack(self) -> list[bytes]:
        data, edges = self.entries.tobytes(), (self.starts * ENTRY.itemsize).tolist()
        return [data[start:end] for start, end in pairwise(edges)]

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    @property
    def tokens(self) -> Ints:
        return self.entries["token"]

    @property
    def weights(self) -> Floats:
        return self.entries["weight"]

    @property
    def owners(self) -> Ints:
        """The row of each entry."""
        return np.arange(self.size).repeat(self.lengths)

    def take(self, rows: Ints) -> "Rows":
        starts, positions = spans(self.starts, rows)
        return Rows(starts, self.entries.take(positions))

    def as_sets(self) -> "Rows":
        """Weight 1 for every token, which makes Jaccard the plain one on sets."""
        return Rows.of(self.starts, self.tokens, np.ones(len(self.entries)))

    def sums(self, terms: Floats) -> Floats:
        """Each row's total of one number per entry."""
        return np.bincount(self.owners, terms, self.size).astype(np.float64, copy=False)

    def unit_weights(self) -> Floats:
        """The weights, scaled so that each row has length 1."""
        return self.weights / np.repeat(np.sqrt(self.sums(self.weights**2)), self.lengths)


def starts_of(lengths: Ints) -> Ints:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=starts[1:])
    return starts


def spans(starts: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """For some rows of a ragged array: their starts once laid end to end, and where their items are now."""
    first = starts[rows]
    lengths = starts[rows + 1] - first
    taken = starts_of(lengths)
    return taken, (first - taken[:-1]).repeat(lengths) + np.arange(taken[-1])


def distances(metric: str, ours: Rows, left: Ints, theirs: Rows, right: Ints) -> Floats:
    """Between row `left[i]` of `ours` and row `right[i]` of `theirs`, summed in order of token.

    Jaccard is weighted: one less the sum of the smaller weights over the sum of the larger.
    """
    found = np.empty(len(left))
    left, right = np.ascontiguousarray(left, np.int64), np.ascontiguousarray(right, np.int64)
    if metric in ("cosine", "jaccard"):
        _overlaps(metric == "cosine", *ours, left, *theirs, right, np.full(_CELLS, -1), found)
    else:
        _differences(metric == "euclidean", *ours, left, *theirs, right, found)
    return found


@kernel
def _overlaps(
    cosine: bool,
    our_starts: Ints,
    ours: NDArray[Any],
    left: Ints,
    their_starts: Ints,
    theirs: NDArray[Any],
    right: Ints,
    first_with: Ints,
    found: Floats,
) -> None:
    """`first_with` has, by a token's low bits, where to look in our row. Most tokens need no look at all."""
    start = end = 0
    our_size = 0.0
    for pair in range(len(left)):
        if pair + 8 < len(left):
            prefetch(their_starts, right[pair + 8])
            for ahead in (0, 4, 8):
                prefetch(theirs, their_starts[right[pair + 4]] + ahead)
        if pair == 0 or left[pair] != left[pair - 1]:
            start, end, our_size = our_starts[left[pair]], our_starts[left[pair] + 1], 0.0
            for i in range(start, end):
                our_size += ours[i].weight * (ours[i].weight if cosine else 1.0)
                first_with[ours[start + end - 1 - i].token & _CELLS - 1] = start + end - 1 - i
        shared, their_size, i = 0.0, 0.0, start
        for j in range(their_starts[right[pair]], their_starts[right[pair] + 1]):
            token, weight = theirs[j].token, theirs[j].weight
            their_size += weight * (weight if cosine else 1.0)
            hint = first_with[token & _CELLS - 1]
            if np.uint64(hint - start) < np.uint64(end - start) and ours[hint].token <= token:
                i = max(i, hint)
                while i < end - 1 and ours[i].token < token:
                    i += 1
                if ours[i].token == token:
                    shared += ours[i].weight * weight if cosine else min(ours[i].weight, weight)
        if our_size == 0 or their_size == 0:
            found[pair] = our_size != their_size
        elif cosine:
            found[pair] = max(0.0, 1.0 - shared / np.sqrt(our_size * their_size))
        else:
            union = our_size + their_size - shared
            found[pair] = max(0.0, (union - shared) / union)


@kernel
def _differences(
    squared: bool,
    our_starts: Ints,
    ours: NDArray[Any],
    left: Ints,
    their_starts: Ints,
    theirs: NDArray[Any],
    right: Ints,
    found: Floats,
) -> None:
    """Token by token: working from the rows' lengths would cancel away a small distance."""
    for pair in range(len(left)):
        i, our_end = our_starts[left[pair]], our_starts[left[pair] + 1]
        j, their_end = their_starts[right[pair]], their_starts[right[pair] + 1]
        total = 0.0
        while i < our_end or j < their_end:
            in_ours = j == their_end or (i < our_end and ours[i].token <= theirs[j].token)
            in_theirs = i == our_end or (j < their_end and theirs[j].token <= ours[i].token)
            gap = (ours[i].weight if in_ours else 0.0) - (theirs[j].weight if in_theirs else 0.0)
            total += gap * gap if squared else abs(gap)
            i, j = i + in_ours, j + in_theirs
        found[pair] = np.sqrt(total) if squared else total


@kernel
def sort_span(keys: Ints, start: int, end: int) -> None:
    """Shell sort: spans are short, and it compiles in a fraction of the time that numba's own sort takes."""
    gap = 1
    while gap * 9 < end - start:
        gap = gap * 3 + 1
    while gap > 0:
        for i in range(start + gap, end):
            key, hole = keys[i], i
            while hole >= start + gap and keys[hole - gap] > key:
                keys[hole] = keys[hole - gap]
                hole -= gap
            keys[hole] = key
        gap //= 3
