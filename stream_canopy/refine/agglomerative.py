"""Greedy merging over the pairs of records that share a canopy."""

from collections.abc import Hashable, Sequence
from math import inf

import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.config import Settings
from stream_canopy.refine.clusters import Partition, Report, Sample
from stream_canopy.refine.exemplars import labeller_for
from stream_canopy.refine.linkage import Edges, average_linkage, components, single_linkage
from stream_canopy.refine.pairs import Meter, exceeds, in_windows, measure, ranks, take_rows
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Floats, Ints, Neighbours, Space, Values

# Average linkage holds its pairs, at 40 bytes each. Single linkage holds none, so only time limits it.
MOST_PAIRS = {"average": 16_000_000, "single": 64_000_000}
AMPLE_PAIRS, FEWEST_RECORDS = 500_000, 8  # past that many pairs, so few records may stand for a canopy
AS_FAR = 0.15  # of the way from the distance of unrelated records to the threshold
STRAYS = 0.05  # the records least like their stand-ins stay, since they may belong elsewhere
FEWEST_CANOPIES = 4  # that a record keeps when there are too many pairs
NARROWEST_WINDOW = 16
SPECK = 0.02  # where the data decide, a part this much lighter than a neighbour is that one's fringe


def partition(centers: Centers, sample: Sample, joined: Neighbours, settings: Settings) -> Partition:
    """Every record of the sample must lie in a canopy."""
    space, linkage, wanted = centers.space, str(settings.refine.linkage), settings.refine.clusters
    # The same value in two groups has two homes, and is no repeat.
    homes = joined.slots[joined.starts[:-1]].tolist()
    firsts, copies = _firsts(list(zip(space.pack(sample.values), homes, strict=True)))
    values, joined = sample.values[firsts], take_rows(joined, firsts)
    keys = space.alike(values)
    picked, alike = _firsts(range(len(values)) if keys is None else keys.tolist())
    report = Report(unrestricted=len(picked) * (len(picked) - 1) // 2)
    meter, below = Meter(space, values[picked], report), stopping_distance(space, settings, values) or inf
    compared, nodes = take_rows(joined, picked), alike
    # In append mode the records are a sample as it is. A threshold that the user chose is still met exactly.
    if rough := (linkage, settings.input.mode, settings.refine.threshold) == ("average", "append", "auto"):
        rows, standing = np.unique(_thinned(meter, compared, below), return_inverse=True)
        meter, compared, nodes = meter.of(rows), take_rows(compared, rows), standing[nodes]
    rows, standing, placed = _within_budget(meter, compared, below, MOST_PAIRS[linkage])
    nodes = standing[nodes]
    weights = np.bincount(nodes[copies], sample.weights).astype(np.float64)

    if linkage == "single":
        merges = edges = single_linkage(len(rows), measure(meter.of(rows), placed), below)
        levels = np.concatenate([[0], merges.distances, [merges.distances.max(initial=centers.t1)]])
    else:
        edges = Edges.join(measure(meter.of(rows), placed))
        merges, far = _average(weights, edges, below, rough)
        # Averages crowd together under `far` as clusters outgrow their canopies, so that end is stretched.
        levels = -np.sqrt(np.maximum(far - np.concatenate([[0], merges.distances, [far]]), 0))

    if wanted != "auto":
        count = len(centers) if wanted == "canopies" else wanted
        merges = merges.take(slice(max(0, len(rows) - count)))
        if (found := len(rows) - len(merges.left)) != count:
            cause = "the canopies" if below == inf else "the canopies and refine.threshold"
            cause = "the distinct records" if found < count else cause
            report.notes.append(f"refine.clusters is {count}, but {cause} allow no nearer than {found}")
    elif below == inf:
        # The widest gap between two levels, among the cuts that leave no more clusters than canopies.
        fewest = min(max(len(rows) - len(centers), 0), len(merges.left))
        merges = merges.take(slice(fewest + int(np.argmax(np.diff(levels)[fewest:]))))
        merges = Edges.join([merges, _adoptions(components(len(rows), merges), weights, edges)])
    labels = components(len(rows), merges)[nodes]
    return Partition(labels[copies], labeller_for(centers, values, joined, labels), report)


def stopping_distance(space: Space, settings: Settings, values: Values | None = None) -> float | None:
    """The height that merges stay under, or None if a number of clusters or the merges themselves decide."""
    if settings.refine.threshold != "auto":
        return settings.refine.threshold
    return space.link_threshold(values) if settings.refine.clusters == "auto" else None


def _firsts(keys: Sequence[Hashable]) -> tuple[Ints, Ints]:
    """The first row with each key, and for each row which of those it repeats."""
    first_of: dict[Hashable, int] = {}
    firsts = np.fromiter(map(first_of.setdefault, keys, range(len(keys))), np.int64)
    is_first = firsts == np.arange(len(keys))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[firsts]


def _average(weights: Floats, edges: Edges, below: float, rough: bool) -> tuple[Edges, float]:
    """The merges, and the distance that stood in for the pairs that share no canopy."""
    if below == inf:
        far = float(edges.distances.max(initial=0))
        return average_linkage(weights, edges, far, below), far
    # Such a pair is taken to be like the pairs that share one and do not match.
    close = edges.distances < below
    far = below if close.all() else float(edges.distances.compress(~close).mean())
    if rough and len(close) > AMPLE_PAIRS:
        # A pair that is about that far says no more than a missing one. Most pairs of short texts are.
        edges = edges.where(np.abs(edges.distances - far) > AS_FAR * (far - below))
        close = edges.distances < below
    # An average is under the threshold only if some pair is, so no cluster leaves its chain of close pairs.
    chain = components(len(weights), edges.where(close))
    if np.bincount(chain).max() < len(chain) / 2:  # else few edges would go, for the price of copying all
        edges = edges.where(chain[edges.left] == chain[edges.right])
    return average_linkage(weights, edges, far, below), far


def _adoptions(labels: Ints, weights: Floats, edges: Edges) -> Edges:
    """For each part that is a speck beside one it has an edge to, the shortest such edge."""
    sizes = np.bincount(labels, weights)[labels]
    left, right = sizes[edges.left], sizes[edges.right]
    edges = edges.where(np.minimum(left, right) < SPECK * np.maximum(left, right)).shortest_first()
    specks = labels[np.where(sizes[edges.left] < sizes[edges.right], edges.left, edges.right)]
    return edges.take(np.unique(specks, return_index=True)[1])


def _thinned(meter: Meter, joined: Neighbours, below: float) -> Ints:
    """Which row stands for each. Where most lie in full canopies, a few of each give the same averages."""
    rows, homes = np.arange(len(joined.starts) - 1), joined.slots[joined.starts[:-1]]
    full = 2 * np.minimum(np.bincount(homes), FEWEST_RECORDS).sum() < len(rows)
    if full and below < inf and exceeds(joined, rows, None, AMPLE_PAIRS):
        return _stand_ins(meter, joined, below, AMPLE_PAIRS, FEWEST_RECORDS, 1 - STRAYS)
    return rows


def _within_budget(
    meter: Meter, joined: Neighbours, below: float, budget: int
) -> tuple[Ints, Ints, Neighbours]:
    """The rows to merge, which of them stands for each row, and the canopies they are compared in.

    All rows and all their canopies, unless that makes too many pairs. Then come three cuts, mildest first.
    """
    rows = nodes = np.arange(len(joined.starts) - 1)
    if not exceeds(joined, rows, None, budget):
        return rows, nodes, joined
    meter.report.notes.append(
        f"more than {budget:,} pairs of records share a canopy, so only the likeliest were compared; "
        "a lower canopy.t1 or refine.sample makes fewer"
    )
    most = int(np.diff(joined.starts).max())
    while most > FEWEST_CANOPIES:
        most = max(FEWEST_CANOPIES, most * 3 // 4)
        if not exceeds(joined, rows, most, budget):
            return rows, nodes, take_rows(joined, rows, most)
    joined = take_rows(joined, rows, most)
    rows, nodes = np.unique(_stand_ins(meter, joined, below, budget), return_inverse=True)
    crowded, joined = exceeds(joined, rows, None, budget), take_rows(joined, rows)
    if crowded:
        joined = in_windows(joined, max(NARROWEST_WINDOW, budget // len(joined.slots)))
    return rows, nodes, joined


def _stand_ins(
    meter: Meter, joined: Neighbours, below: float, budget: int, fewest: int = 1, share: float = 1.0
) -> Ints:
    """Picks some records of each canopy, and gives each other record the nearest if it is close enough.

    At least `fewest` are picked, and only the closest `share` of the others is replaced.
    """
    homes = joined.slots[joined.starts[:-1]]
    shuffled = np.random.default_rng(0).permutation(len(homes))
    places = ranks(homes, shuffled[np.argsort(homes[shuffled], kind="stable")])
    each = max(fewest, min(int(places.max()) + 1, 2 * budget // len(homes)))
    while each > fewest and exceeds(joined, np.flatnonzero(places < each), None, budget):
        each = max(fewest, each * 2 // 3)
    picked, rest = np.flatnonzero(places < each), np.flatnonzero(places >= each)
    stand_ins = np.arange(len(homes))
    if len(rest):
        nearest, distances = meter.nearest(rest, homes[rest], Lists.of(homes[picked], picked, 0))
        close = (distances < below) & (distances <= np.quantile(distances, share))
        stand_ins[rest] = np.where(close, nearest, rest)
    return stand_ins
