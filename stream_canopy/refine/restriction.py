"""The canopy restriction: the expensive distance is taken only between things that share a canopy."""

from typing import NamedTuple

import numpy as np

from stream_canopy.spaces.base import Ints, Neighbours
from stream_canopy.spaces.compiled import kernel


class Lists(NamedTuple):
    """A list of numbers for each row: row i is `items[starts[i]:starts[i + 1]]`."""

    starts: Ints
    items: Ints

    @classmethod
    def of(cls, rows: Ints, items: Ints, count: int) -> "Lists":
        """Puts `items[i]` in row `rows[i]` of `count` rows, keeping their order."""
        starts = np.zeros(max(count, rows.max(initial=-1) + 1) + 1, np.int64)
        return cls(starts, items[_counting_order(np.ascontiguousarray(rows, np.int64), starts)])

    @classmethod
    def singles(cls, items: Ints) -> "Lists":
        return cls(np.arange(len(items) + 1), items)

    def heads(self, most: int) -> "Lists":
        """The first `most` items of each row."""
        if self.lengths().max(initial=0) <= most:
            return self
        return self.take(np.arange(len(self.starts) - 1), most)

    def take(self, rows: Ints, most: int | None = None) -> "Lists":
        starts, places = spread(self.starts, rows, most)
        return Lists(starts, self.items[places])

    def lengths(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    def rows(self) -> Ints:
        """The row of each item."""
        return np.arange(len(self.starts) - 1).repeat(self.lengths())


def spread(starts: Ints, rows: Ints, most: int | None = None) -> tuple[Ints, Ints]:
    """The starts of these rows laid end to end, and where their items (the first `most`) come from."""
    lengths = np.minimum(starts[rows + 1] - starts[rows], starts[-1] if most is None else most)
    ends = np.zeros(len(rows) + 1, np.int64)
    np.add.accumulate(lengths, out=ends[1:])
    return ends, np.arange(ends[-1]) + (starts[rows] - ends[:-1]).repeat(lengths)


def occupants(placed: Neighbours) -> Lists:
    """For each slot, the rows of `placed` that lie in its canopy, ascending."""
    return Lists.of(placed.slots, Lists(placed.starts, placed.slots).rows(), 0)


def reach(starts: Ints, slots: Ints, inside: Lists) -> Lists:
    """For each row of slots, everything `inside` those canopies, once, starting with the first canopy's.

    `starts` may be a slice of a longer array, to bound memory. A slot that `inside` lacks is empty.
    """
    return Lists(*_union(starts, slots, *inside, int(inside.items.max(initial=-1)) + 1))


def sharing(left: Neighbours, right: Neighbours) -> Lists:
    """For each row of `left`, the rows of `right` that share a canopy with it."""
    return reach(left.starts, left.slots, occupants(right))


@kernel
def _counting_order(rows: Ints, starts: Ints) -> Ints:
    """The stable order of `rows`. Fills in `starts`."""
    for row in rows:
        starts[row + 1] += 1
    total = 0
    for row in range(1, len(starts)):
        starts[row], total = total, total + starts[row]
    order = np.empty(len(rows), np.int64)
    for at in range(len(rows)):
        order[starts[rows[at] + 1]] = at
        starts[rows[at] + 1] += 1
    return order


@kernel
def _union(starts: Ints, slots: Ints, inside_starts: Ints, inside: Ints, count: int) -> tuple[Ints, Ints]:
    ends, last_seen_by = np.zeros(len(starts), np.int64), np.zeros(count, np.int64)
    found, total, row = np.empty(0, np.int64), 0, 1
    while row < len(starts):
        larger = np.empty(2 * len(found) + 4 * len(starts) + count, np.int64)
        for at in range(total):
            larger[at] = found[at]
        found = larger
        while row < len(starts) and total + count < len(found):
            for at in range(starts[row - 1], starts[row]):
                slot = slots[at]
                if 0 <= slot < len(inside_starts) - 1:
                    for place in range(inside_starts[slot], inside_starts[slot + 1]):
                        # A repeat is written too, and then overwritten, which spares a branch.
                        found[total] = item = inside[place]
                        total += last_seen_by[item] != row
                        last_seen_by[item] = row
            ends[row] = total
            row += 1
    return ends, found[:total]
