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
from stream_canopy.spaces.base import Floats, Ints, Neighbours, Space

MOST_PAIRS = 16_000_000  # held at once, at 40 bytes each
FEWEST_CANOPIES = 4  # that a record keeps when there are too many pairs
NARROWEST_WINDOW = 16


def partition(centers: Centers, sample: Sample, joined: Neighbours, settings: Settings) -> Partition:
    """Every record of the sample must lie in a canopy."""
    firsts, copies = _firsts(centers.space.pack(sample.values))
    values, joined = sample.values[firsts], take_rows(joined, firsts)
    keys = centers.space.alike(values) if hasattr(centers.space, "alike") else None
    picked, alike = _firsts(range(len(values)) if keys is None else keys.tolist())
    report = Report(unrestricted=len(picked) * (len(picked) - 1) // 2)
    meter = Meter(centers.space, values[picked], report)
    wanted = len(centers) if settings.refine.clusters == "canopies" else settings.refine.clusters
    count = wanted if isinstance(wanted, int) else None
    threshold = stopping_distance(centers.space, settings)

    rows, nodes, placed = _within_budget(meter, take_rows(joined, picked), threshold or inf)
    nodes = nodes[alike]
    edges = measure(meter, rows, placed)
    weights = np.bincount(nodes[copies], sample.weights).astype(np.float64)
    if threshold is not None and count is None and settings.refine.linkage == "single":
        merges = edges.take(edges.distances < threshold)
    else:
        merges = _merges(weights, edges, settings.refine.linkage, threshold)
    if count is not None:
        merges = merges.take(slice(max(0, len(rows) - count)))
        if (found := len(rows) - len(merges.left)) != count:
            cause = "the canopies" if threshold is None else "the canopies and refine.threshold"
            cause = "the distinct records" if found < count else cause
            report.notes.append(f"refine.clusters is {count}, but {cause} allow no nearer than {found}")
    elif threshold is None:
        far = edges.distances.max(initial=0)
        levels = _levels(merges.distances, settings.refine.linkage, far, centers.t1)
        # The widest gap between two merges, among the cuts that leave no more clusters than canopies.
        fewest = min(max(len(rows) - len(centers), 0), len(merges.left))
        merges = merges.take(slice(fewest + int(np.argmax(np.diff(levels)[fewest:]))))
    labels = components(len(rows), merges)[nodes]
    return Partition(labels[copies], labeller_for(centers, values, joined, labels), report)


def stopping_distance(space: Space, settings: Settings) -> float | None:
    """The height that merges stay under, or None if a number of clusters or the data decide."""
    if settings.refine.threshold != "auto":
        return settings.refine.threshold
    return space.link_threshold() if settings.refine.clusters == "auto" else None


def _firsts(keys: Sequence[Hashable]) -> tuple[Ints, Ints]:
    """The first row with each key, and for each row which of those it repeats."""
    first_of: dict[Hashable, int] = {}
    firsts = np.fromiter(map(first_of.setdefault, keys, range(len(keys))), np.int64)
    is_first = firsts == np.arange(len(keys))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[firsts]


def _merges(weights: Floats, edges: Edges, linkage: str | None, threshold: float | None) -> Edges:
    if threshold is None:
        if linkage == "single":
            return single_linkage(len(weights), edges)
        return average_linkage(weights, edges, edges.distances.max(initial=0), inf)
    close = edges.distances < threshold
    if linkage == "single":
        return single_linkage(len(weights), edges.take(close))
    # A pair that shares no canopy is taken to be like the pairs that share one and do not match.
    far = threshold if close.all() else float(edges.distances.mean(where=~close))
    # An average is under the threshold only if some pair is, so no cluster leaves its chain of close pairs.
    chain = components(len(weights), edges.take(close))
    return average_linkage(weights, edges.take(chain[edges.left] == chain[edges.right]), far, threshold)


def _levels(heights: Floats, linkage: str | None, far: float, t1: float) -> Floats:
    """The heights, after 0 and before the one that parts unlinked clusters, on a scale where gaps compare."""
    if linkage == "single":
        return np.concatenate([[0], heights, [max(t1, heights.max(initial=0))]])
    # Averages crowd together under `far` as clusters outgrow their canopies, so that end is stretched.
    return -np.sqrt(np.maximum(far - np.concatenate([[0], heights, [far]]), 0))


def _within_budget(meter: Meter, joined: Neighbours, threshold: float) -> tuple[Ints, Ints, Neighbours]:
    """The rows to merge, which of them stands for each row, and the canopies they are compared in.

    All rows and all their canopies, unless that makes too many pairs. Then come three cuts, mildest first.
    """
    rows = nodes = np.arange(len(joined.starts) - 1)
    if not exceeds(joined, MOST_PAIRS):
        return rows, nodes, joined
    meter.report.notes.append(
        f"more than {MOST_PAIRS:,} pairs of records share a canopy, so only the likeliest were compared; "
        "a lower canopy.t1 or refine.sample makes fewer"
    )
    while (most := int(np.diff(joined.starts).max())) > FEWEST_CANOPIES:
        joined = take_rows(joined, rows, max(FEWEST_CANOPIES, most * 2 // 3))
        if not exceeds(joined, MOST_PAIRS):
            return rows, nodes, joined
    rows, nodes = np.unique(_stand_ins(meter, joined, threshold), return_inverse=True)
    joined = take_rows(joined, rows)
    if exceeds(joined, MOST_PAIRS):
        joined = in_windows(joined, max(NARROWEST_WINDOW, MOST_PAIRS // len(joined.slots)))
    return rows, nodes, joined


def _stand_ins(meter: Meter, joined: Neighbours, threshold: float) -> Ints:
    """Picks some records of each canopy, and gives each other record the nearest if it is close enough."""
    homes = joined.slots[joined.starts[:-1]]
    shuffled = np.random.default_rng(0).permutation(len(homes))
    places = ranks(homes, shuffled[np.argsort(homes[shuffled], kind="stable")])
    each = max(1, min(int(places.max()) + 1, 2 * MOST_PAIRS // len(homes)))
    while each > 1 and exceeds(take_rows(joined, np.flatnonzero(places < each)), MOST_PAIRS):
        each = each * 2 // 3
    picked, rest = np.flatnonzero(places < each), np.flatnonzero(places >= each)
    stand_ins = np.arange(len(homes))
    if len(rest):
        nearest, distances = meter.nearest(rest, homes[rest], Lists.of(homes[picked], picked, 0))
        stand_ins[rest] = np.where(distances < threshold, nearest, rest)
    return stand_ins
