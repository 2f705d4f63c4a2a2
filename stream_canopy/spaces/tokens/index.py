"""The exact center index for token rows: inverted lists choose candidates, and float64 distances decide."""

from collections.abc import Callable, Iterator

import numpy as np

from stream_canopy.spaces.base import Floats, Ints, Neighbours, Values
from stream_canopy.spaces.neighbours import sort_rows
from stream_canopy.spaces.tokens.postings import Postings, grown
from stream_canopy.spaces.tokens.rows import ENTRY, Rows, distances, starts_of

# Far more than float64 can be out by, so rounding never hides a center from the exact measure.
_MARGIN = 1e-6
# So few centers are all measured, with no lists: a model may have thousands of such groups.
FEW_CENTERS, _QUERIES_AT_ONCE = 32, 2048
_POSTED_AT_ONCE = 20_000  # rows, which take several times their size on the way


class TokenIndex:
    """A `CenterIndex` over the rows that `to_rows` makes of values."""

    def __init__(self, to_rows: Callable[[Values], Rows], metric: str) -> None:
        self._to_rows, self._metric = to_rows, metric
        self._count = 0
        self._values, self._live = np.empty(0, object), np.empty(0, np.bool_)
        self._starts, self._entries = np.zeros(1, np.int64), np.empty(0, ENTRY)
        self._shortest = np.inf
        self._postings = Postings()

    def __len__(self) -> int:
        return self._count

    def add(self, values: Values) -> None:
        if not len(values):
            return
        rows = self._to_rows(values)
        old, new = self._count, self._count + len(values)
        used = int(self._starts[old])
        self._values, self._live = grown(self._values, old, new), grown(self._live, old, new)
        self._starts = grown(self._starts, old + 1, new + 1)
        self._entries = grown(self._entries, used, used + len(rows.entries))
        self._values[old:new], self._live[old:new] = values, True
        self._starts[old : new + 1] = used + rows.starts
        self._entries[used : used + len(rows.entries)] = rows.entries
        self._count = new
        if new <= FEW_CENTERS:
            return
        if old <= FEW_CENTERS or len(rows.entries) > used:
            self._rebuild()
        else:
            self._postings.expect(rows.tokens)
            self._post(self._postings, np.arange(old, new), rows)

    def remove(self, slots: Ints) -> None:
        self._live[slots] = False

    def values(self, slots: Ints) -> Values:
        return self._values[slots]

    def search(self, values: Values, radius: float) -> Neighbours:
        if not self._count or not len(values):
            return Neighbours(np.zeros(len(values) + 1, np.int64), np.empty(0, np.int64), np.empty(0))
        return self._search(values, radius)

    def _search(self, values: Values, radius: float) -> Neighbours:
        return self._search_rows(self._to_rows(values), radius)

    def _search_rows(self, rows: Rows, radius: float) -> Neighbours:
        centers, parts = Rows(self._starts, self._entries), []
        pairs = self._all_pairs(rows) if self._count <= FEW_CENTERS else self._candidates(rows, radius)
        for queries, slots in pairs:
            apart = distances(self._metric, rows, queries, centers, slots)
            near = ((apart < radius) & self._live[slots]).nonzero()[0]
            parts.append((queries[near], slots[near], apart[near]))
        queries, slots, apart = map(np.concatenate, zip(*parts, strict=True))
        found = Neighbours(starts_of(np.bincount(queries, minlength=rows.size)), slots, apart)
        sort_rows(*found, min(self._count, len(slots)))
        return found

    def _all_pairs(self, rows: Rows) -> Iterator[tuple[Ints, Ints]]:
        pairs, step = rows.size * self._count, _QUERIES_AT_ONCE * self._count
        for start in range(0, pairs, step):
            yield np.divmod(np.arange(start, min(start + step, pairs)), self._count)

    def _candidates(self, rows: Rows, radius: float) -> Iterator[tuple[Ints, Ints]]:
        weights, sizes = self._unit(rows)
        tokens, floors, done = rows.tokens.copy(), self._floors(sizes, radius) - _MARGIN, 0
        while done < rows.size:
            if self._postings.misranked:
                self._rebuild()
            done, queries, slots = self._postings.candidates(
                rows.starts, tokens, weights, floors, done, self._count
            )
            yield queries, slots

    def _rebuild(self) -> None:
        live, postings = self._live[: self._count], Postings()
        rows = Rows(self._starts[: self._count + 1], self._entries[: self._starts[self._count]])
        postings.expect(rows.tokens[live.repeat(rows.lengths)])
        for slots in np.array_split(np.flatnonzero(live), self._count // _POSTED_AT_ONCE + 1):
            self._post(postings, slots, rows.take(slots))
        self._postings = postings

    def _post(self, postings: Postings, slots: Ints, rows: Rows) -> None:
        weights, sizes = self._unit(rows)
        self._shortest = sizes.min(initial=self._shortest)
        postings.add(slots, rows.starts, rows.tokens, weights)

    def _unit(self, rows: Rows) -> tuple[Floats, Floats]:
        """The positive unit rows whose cosine bounds the metric, and their lengths before scaling.

        Jaccard and Manhattan take square roots, since min(x, y) <= sqrt(x) sqrt(y).
        """
        squares = np.abs(rows.weights) if self._metric in ("jaccard", "manhattan") else rows.weights**2
        totals = rows.sums(squares)
        return np.sqrt(squares / np.repeat(np.where(totals > 0, totals, 1), rows.lengths)), np.sqrt(totals)

    def _floors(self, sizes: Floats, radius: float) -> Floats:
        """For each query, the least such cosine that a center within the radius can have."""
        if self._metric in ("cosine", "jaccard"):
            similarity = 1 - min(radius, 1)
            floor = similarity if self._metric == "cosine" else 2 * similarity / (1 + similarity)
            # At a radius of exactly 1 a shared token is still needed, unless both rows are empty.
            return np.where((sizes > 0) & (radius <= 1), max(floor, _MARGIN), -1.0)
        # The law of cosines, for the length of center that allows the widest angle.
        spare = sizes**2 * (1 - _MARGIN) - (radius**2 if self._metric == "euclidean" else radius)
        other = np.maximum(np.sqrt(np.maximum(spare, 0)), self._shortest)
        lengths = 2 * sizes * other
        return np.divide(spare + other**2, lengths, out=np.full(len(sizes), -1.0), where=lengths > 0)
