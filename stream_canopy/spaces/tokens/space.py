"""What the spaces of token rows have in common."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import numpy as np

from stream_canopy.spaces.base import CenterIndex, Floats, Ints, Space, Values
from stream_canopy.spaces.tokens.index import TokenIndex
from stream_canopy.spaces.tokens.rows import Rows, distances

CACHE_BYTES, _BYTES_PER_ITEM = 64 << 20, 100
_ROWS_AT_ONCE = 64
SKETCH_WIDTH = 256
_SKETCH_MULTIPLIERS = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64
)


def objects(items: Sequence[Any]) -> Values:
    return np.fromiter(items, object, len(items))


class RowCache:
    """Remembers the rows of recent values, since the engine asks for the same ones several times."""

    def __init__(self) -> None:
        self._packed: dict[Hashable, bytes] = {}
        self._bytes = 0

    def rows(self, keys: Sequence[Hashable], make: Callable[[list[Any]], Rows]) -> Rows:
        """`make` is asked only for the keys that are not remembered."""
        # A full cache is replaced, never cleared, so another thread that is reading it loses nothing.
        packed = self._packed
        found = list(map(packed.get, keys))
        if None not in found:
            return Rows.unpack(cast(list[bytes], found))
        missing = list(dict.fromkeys(key for key, row in zip(keys, found, strict=True) if row is None))
        made = make(missing)
        packed.update(zip(missing, made.pack(), strict=True))
        self._bytes += made.entries.nbytes + sum(map(sys.getsizeof, missing)) + _BYTES_PER_ITEM * len(missing)
        if self._bytes > CACHE_BYTES:
            self._packed, self._bytes = {}, 0
        return made if len(missing) == len(keys) else Rows.unpack(list(map(packed.__getitem__, keys)))


class TokenSpace(Space):
    """A space whose cheap distance is `canopy.metric` between the `rows` of two values."""

    @abstractmethod
    def rows(self, values: Values) -> Rows: ...

    @property
    def metric(self) -> str:
        return str(self.settings.canopy.metric)

    def index(self) -> CenterIndex:
        return TokenIndex(self.rows, self.metric)

    def cheap(self, left: Values, right: Values) -> Floats:
        ours, theirs = self.rows(left), self.rows(right)
        found = np.empty((ours.size, theirs.size))
        for start in range(0, ours.size, _ROWS_AT_ONCE):
            block = found[start : start + _ROWS_AT_ONCE]
            rows, columns = np.divmod(np.arange(block.size), theirs.size)
            block[:] = distances(self.metric, ours, start + rows, theirs, columns).reshape(block.shape)
        return found

    def cheap_pairs(self, values: Values, left: Ints, right: Ints) -> Floats:
        rows = self.rows(values)
        return distances(self.metric, rows, left, rows, right)

    def coordinates(self, values: Values) -> Floats:
        rows = self.rows(values)
        return sketch(rows, rows.unit_weights())

    def typical(self, values: Values, weights: Floats, starts: Ints) -> list[Any]:
        """The member with the largest cosine to the run's weighted mean; the first of those that tie."""
        rows = self.rows(values)
        runs = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        owners, unit = rows.owners, rows.unit_weights()
        vocabulary, words = np.unique(rows.tokens, return_inverse=True)
        cells = np.unique(runs[owners] * len(vocabulary) + words, return_inverse=True)[1]
        closeness = rows.sums(unit * np.bincount(cells, unit * weights[owners])[cells])
        return self.plain(values[np.lexsort((-closeness.astype(np.float32), runs))[starts[:-1]]])


def sketch(rows: Rows, weights: Floats) -> Floats:
    """A sparse random projection: each token adds its weight, with a sign, to a few columns."""
    dense = np.zeros((rows.size, SKETCH_WIDTH))
    tokens, owners = rows.tokens.astype(np.uint64) + np.uint64(1), rows.owners
    for multiplier in _SKETCH_MULTIPLIERS:
        mixed = tokens * multiplier
        bits = ((mixed ^ mixed >> np.uint64(29)) * multiplier >> np.uint64(40)).astype(np.int64)
        np.add.at(
            dense.reshape(-1),
            owners * SKETCH_WIDTH + (bits >> 1) % SKETCH_WIDTH,
            weights * (1 - 2 * (bits & 1)),
        )
    dense /= np.sqrt(len(_SKETCH_MULTIPLIERS))
    return dense
