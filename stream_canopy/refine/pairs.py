"""The pairs of records that share a canopy, and their expensive distances, within a budget."""

from collections.abc import Iterator

import numpy as np

from stream_canopy.refine.clusters import Report
from stream_canopy.refine.linkage import Edges
from stream_canopy.refine.restriction import Lists, occupants, reach, sharing
from stream_canopy.spaces.base import Floats, Ints, Neighbours, Space, Values

CHUNK = 1 << 21  # pairs in one call of the space
PROBED = 1_000  # the pairs that an estimate finds when the whole is at its budget


class Meter:
    """Takes expensive distances between rows of `values`, and counts them."""

    def __init__(self, space: Space, values: Values, report: Report) -> None:
        self.space, self.values, self.report = space, values, report

    def between(self, left: Ints, right: Ints) -> Floats:
        if not len(left):
            return np.empty(0)
        self.report.distances += len(left)
        # A space prepares every value that it is given, so it gets only those in use.
        used = np.zeros(len(self.values), np.bool_)
        used[left] = used[right] = True
        place = np.cumsum(used) - 1
        return self.space.expensive(self.values[used], place[left], place[right])

    def nearest(self, rows: Ints, lists: Ints, candidates: Lists) -> tuple[Ints, Floats]:
        """For each row, the nearest in list `lists[i]` of `candidates`, and its distance. None is empty."""
        found, distances = np.empty(len(rows), np.int64), np.empty(len(rows))
        for block in blocks(np.diff(candidates.starts)[lists]):
            starts, places = spread(candidates.starts, lists[block])
            others = candidates.items[places]
            taken = self.between(np.repeat(rows[block], np.diff(starts)), others)
            distances[block] = np.minimum.reduceat(taken, starts[:-1])
            hits = np.flatnonzero(taken == np.repeat(distances[block], np.diff(starts)))
            found[block] = others[hits[np.searchsorted(hits, starts[:-1])]]
        return found, distances


def blocks(costs: Ints) -> Iterator[slice]:
    """Consecutive rows whose costs come to about a chunk."""
    cuts = np.flatnonzero(np.diff(np.cumsum(costs) // CHUNK)) + 1
    return map(slice, [0, *cuts], [*cuts, len(costs)])


def spread(starts: Ints, rows: Ints, most: int | None = None) -> tuple[Ints, Ints]:
    """The starts of these rows laid end to end, and where their items (the first `most`) come from."""
    lengths = np.minimum(starts[rows + 1] - starts[rows], starts[-1] if most is None else most)
    ends = np.concatenate([[0], np.cumsum(lengths)])
    return ends, np.arange(ends[-1]) + np.repeat(starts[rows] - ends[:-1], lengths)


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


def measure(meter: Meter, rows: Ints, joined: Neighbours) -> Iterator[Edges]:
    """Every pair that shares a canopy, once. Node i is `rows[i]` of the meter and row i of `joined`."""
    inside = occupants(joined)
    costs = np.add.reduceat(np.diff(inside.starts)[joined.slots], joined.starts[:-1])
    for block in blocks(np.minimum(costs, len(rows)) // 2):
        partners = reach(joined.starts[block.start : block.stop + 1], joined.slots, inside)
        left = partners.rows() + block.start
        later = partners.items > left
        left, right = left[later], partners.items[later]
        yield Edges(left.astype(np.int32), right.astype(np.int32), meter.between(rows[left], rows[right]))
