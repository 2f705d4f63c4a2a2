"""The pairs of records that share a canopy, and their expensive distances, within a budget."""

from collections.abc import Callable, Iterator

import numpy as np

from stream_canopy.refine.clusters import Report
from stream_canopy.refine.linkage import Edges, Nodes
from stream_canopy.refine.restriction import Lists, occupants, sharing, spread
from stream_canopy.spaces.base import Floats, Ints, Neighbours, Space, Values
from stream_canopy.spaces.compiled import kernel

CHUNK = 1 << 21  # pairs in one call of the space
PROBED = 1_000  # the pairs that an estimate finds when the whole is at its budget


class Meter:
    """Takes expensive distances between rows of `values`, and counts them."""

    def __init__(self, space: Space, values: Values, report: Report) -> None:
        self.space, self.values, self.report = space, values, report

    def of(self, rows: Ints) -> "Meter":
        return Meter(self.space, self.values[rows], self.report)

    def between(self, left: Ints, right: Ints) -> Floats:
        self.report.distances += len(left)
        return measure_pairs(self.space.expensive, self.values, left, right)

    def nearest(self, rows: Ints, lists: Ints, candidates: Lists) -> tuple[Ints, Floats]:
        """For each row, the nearest in list `lists[i]` of `candidates`, and its distance. None is empty."""
        found, distances = np.empty(len(rows), np.int64), np.empty(len(rows))
        for block in blocks(np.diff(candidates.starts)[lists]):
            starts, others = candidates.take(lists[block])
            taken = self.between(np.repeat(rows[block], np.diff(starts)), others)
            distances[block] = np.minimum.reduceat(taken, starts[:-1])
            hits = np.flatnonzero(taken == np.repeat(distances[block], np.diff(starts)))
            found[block] = others[hits[np.searchsorted(hits, starts[:-1])]]
        return found, distances


def measure_pairs(
    distance: Callable[[Values, Ints, Ints], Floats], values: Values, left: Ints, right: Ints
) -> Floats:
    """A space prepares every value that it is given, so it gets only those in use."""
    if not len(left):
        return np.empty(0)
    used = np.zeros(len(values), np.bool_)
    used[left] = used[right] = True
    if used.all():
        return distance(values, left, right)
    place = np.cumsum(used) - 1
    return distance(values[used], place[left], place[right])


def blocks(costs: Ints) -> Iterator[slice]:
    """Consecutive rows whose costs come to about a chunk."""
    cuts = np.flatnonzero(np.diff(np.cumsum(costs) // CHUNK)) + 1
    return map(slice, [0, *cuts], [*cuts, len(costs)])


def take_rows(joined: Neighbours, rows: Ints, most: int | None = None) -> Neighbours:
    """These rows, each with its nearest `most` canopies."""
    starts, places = spread(joined.starts, rows, most)
    return Neighbours(starts, joined.slots[places], joined.distances[places])


def ranks(keys: Ints, order: Ints) -> Ints:
    """Each item's place among those with its key. `order` sorts by key first."""
    sizes = np.bincount(keys)
    places = np.empty(len(keys), np.int64)
    places[order] = np.arange(len(keys)) - (np.cumsum(sizes) - sizes)[keys[order]]
    return places


def exceeds(joined: Neighbours, rows: Ints, most: int | None, budget: int) -> bool:
    """Whether over `budget` pairs of these rows share one of their nearest `most` canopies. An estimate."""
    count = len(rows)
    homes = np.bincount(joined.slots[joined.starts[rows]])
    if count * (count - 1) <= 2 * budget or homes @ (homes - 1) > 2 * budget:
        return bool(homes @ (homes - 1) > 2 * budget)
    size = min(count, 2 + int(count * (PROBED / budget) ** 0.5))
    probes = take_rows(joined, np.random.default_rng(0).choice(rows, size, replace=False), most)
    return (len(sharing(probes, probes).items) - size) * (count / size) ** 2 > 2 * budget


def in_windows(joined: Neighbours, width: int) -> Neighbours:
    """Cuts each canopy into windows of `width` records by distance from its center, overlapping by half.

    Records that are near each other are about as far from the center, so they tend to stay together.
    """
    places = ranks(joined.slots, np.lexsort((joined.distances, joined.slots)))
    steps = places[:, None] // (width // 2) + np.array([0, 1])
    windows = np.unique(joined.slots[:, None] * (steps.max() + 1) + steps, return_inverse=True)[1]
    return Neighbours(2 * joined.starts, windows.ravel(), np.repeat(joined.distances, 2))


def measure(meter: Meter, joined: Neighbours) -> Iterator[Edges]:
    """Every pair that shares a canopy, once. Node i is row i of both the meter and `joined`."""
    inside, count = occupants(joined), len(meter.values)
    unread, met_by, node = inside.starts[:-1].copy(), np.full(count, -1, np.int32), 0
    while node < count:
        left, right = np.empty((2, min(CHUNK, count * count // 2) + count), np.int64)
        node, found = _later_partners(joined.starts, joined.slots, *inside, unread, met_by, node, left, right)
        left, right = left[:found], right[:found]
        yield Edges(left.astype(np.int32), right.astype(np.int32), meter.between(left, right))


@kernel
def _later_partners(
    starts: Ints,
    slots: Ints,
    inside_starts: Ints,
    inside: Ints,
    unread: Ints,
    met_by: Nodes,
    node: int,
    left: Ints,
    right: Ints,
) -> tuple[int, int]:
    """Pairs the nodes from `node` with later ones while there is room. Gives the next node and the count.

    A canopy lists its nodes in ascending order, and `unread` is where those that are yet to come begin.
    """
    found = 0
    while node < len(met_by) and found + len(met_by) <= len(left):
        for slot in slots[starts[node] : starts[node + 1]]:
            unread[slot] += 1
            for place in range(np.uint64(unread[slot]), np.uint64(inside_starts[slot + 1])):
                other = np.uint32(inside[place])
                left[np.uint64(found)], right[np.uint64(found)] = node, other
                found += met_by[other] != node
                met_by[other] = node
        node += 1
    return node, found
