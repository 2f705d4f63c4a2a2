"""Sparse rows of weighted tokens, and the distances between them."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.compiled import kernel

METRICS = ("cosine", "jaccard", "euclidean", "manhattan")
COSINE, JACCARD, EUCLIDEAN, MANHATTAN = range(len(METRICS))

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
        return np.repeat(np.arange(self.size), self.lengths)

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
    np.cumsum(lengths, out=starts[1:])
    return starts


def spans(starts: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """For some rows of a ragged array: their starts once laid end to end, and where their items are now."""
    first = starts[rows]
    lengths = starts[rows + 1] - first
    taken = starts_of(lengths)
    return taken, np.repeat(first - taken[:-1], lengths) + np.arange(taken[-1])


def distances(metric: str, ours: Rows, left: Ints, theirs: Rows, right: Ints) -> Floats:
    """Between row `left[i]` of `ours` and row `right[i]` of `theirs`, summed in order of token.

    Jaccard is weighted: one less the sum of the smaller weights over the sum of the larger.
    """
    found = np.empty(len(left))
    left, right = np.ascontiguousarray(left, np.int64), np.ascontiguousarray(right, np.int64)
    _measure(METRICS.index(metric), *ours, left, *theirs, right, found)
    return found


@kernel
def _measure(
    metric: int,
    our_starts: Ints,
    ours: NDArray[Any],
    left: Ints,
    their_starts: Ints,
    theirs: NDArray[Any],
    right: Ints,
    found: Floats,
) -> None:
    for pair in range(len(left)):
        i, our_end = our_starts[left[pair]], our_starts[left[pair] + 1]
        j, their_end = their_starts[right[pair]], their_starts[right[pair] + 1]
        total = our_size = their_size = 0.0
        while i < our_end or j < their_end:
            # Hashed tokens interleave at random, so the merge selects rather than branches.
            if i < our_end and j < their_end:
                in_ours, in_theirs = ours[i].token <= theirs[j].token, theirs[j].token <= ours[i].token
                x, y = ours[i].weight * in_ours, theirs[j].weight * in_theirs
                i, j = i + in_ours, j + in_theirs
            elif i < our_end:
                x, y, i = ours[i].weight, 0.0, i + 1
            else:
                x, y, j = 0.0, theirs[j].weight, j + 1
            if metric == COSINE:
                total, our_size, their_size = total + x * y, our_size + x * x, their_size + y * y
            elif metric == EUCLIDEAN:
                total += (x - y) * (x - y)
            else:
                total, our_size = total + abs(x - y), our_size + max(x, y)
        if metric == COSINE and our_size > 0 and their_size > 0:
            found[pair] = max(0.0, 1.0 - total / np.sqrt(our_size * their_size))
        elif metric == COSINE:
            found[pair] = our_size != their_size
        elif metric == JACCARD:
            found[pair] = total / our_size if our_size > 0 else 0.0
        else:
            found[pair] = np.sqrt(total) if metric == EUCLIDEAN else total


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
