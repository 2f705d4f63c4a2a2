"""Changes the number of parts: more by cutting in two, fewer by Ward's merging."""

import numpy as np

from stream_canopy.refine.centered.geometry import ANY_ORDER, members, moments, renumber, roots
from stream_canopy.refine.centered.points import Points
from stream_canopy.spaces.base import Flags, Floats, Ints
from stream_canopy.spaces.compiled import kernel

_WARD_BUDGET = 1e9
_BISECTING_STEPS = 5


def resize(points: Points, labels: Ints, count: int) -> Ints:
    """Exactly `count` parts, unless there are fewer distinct points."""
    labels = renumber(labels)
    while (parts := labels.max() + 1) > count:
        labels = _merge_cheapest(points, labels, count)
    while parts < count:
        upper, gains = _halves(points.rows, points.weights, labels, np.ones(parts, bool))
        points.count(_BISECTING_STEPS * len(points))
        if not gains.any():
            break
        # A part that gains little waits, since a half of another may gain more.
        best = np.argsort(-gains, kind="stable")[: count - parts]
        best = best[gains[best] >= gains[best[0]] / 4]
        labels = renumber(2 * labels + (upper & np.isin(labels, best)))
        parts += len(best)
    return labels


def cut_down(rows: Floats, weights: Floats, labels: Ints, most: int) -> Ints:
    """Halves the parts until each has at most `most` rows, or resists because of repeats or a long tail."""
    labels = renumber(labels)
    for _ in range(2 * int(np.bincount(labels).max() // most).bit_length()):
        upper = _halves(rows, weights, labels, np.bincount(labels) > most)[0]
        if not upper.any():
            break
        labels = renumber(2 * labels + upper)
    return labels


def _merge_cheapest(points: Points, labels: Ints, count: int) -> Ints:
    """Ward's method is quadratic, so many parts merge within blocks of neighbours, some at a time."""
    weights, means = points.moments(labels)
    parts = len(means)
    most = max(128, int(_WARD_BUDGET / means.size / 2))
    blocks = members(cut_down(means, np.ones(parts), np.zeros(parts, np.int64), most))
    into, costs = np.arange(parts), np.full(parts, np.inf)
    for block in np.split(blocks.items, blocks.starts[1:-1]):
        # What is left of a block that resisted cutting waits for the next round.
        block = block[: 2 * most]
        partners, block_costs = np.arange(len(block)), np.full(len(block), np.inf)
        points.count(_ward(means[block], weights[block], partners, block_costs))
        # A cost that overflowed must still come before that of a part with no partner.
        costs[block[1:]] = np.fmin(block_costs[1:], np.finfo(np.float64).max)
        into[block] = block[partners]
    staying = np.argsort(costs, kind="stable")[parts - (count if parts <= most else max(count, parts // 2)) :]
    into[staying] = staying
    return renumber(roots(into))[labels]


def _halves(rows: Floats, weights: Floats, labels: Ints, wanted: Flags) -> tuple[Flags, Floats]:
    """2-means inside each wanted part: each row's half, and the squared error that the cut saves."""
    active = np.flatnonzero(wanted[labels])
    rows, weights, parts = rows[active], weights[active], labels[active]
    anchors = moments(rows, weights, parts, len(wanted)).means
    gaps = rows - anchors[parts]
    lengths = np.einsum("ij,ij->i", gaps, gaps)
    farthest = np.zeros(len(wanted))
    np.maximum.at(farthest, parts, lengths)
    axes, ends = np.zeros_like(anchors), np.flatnonzero(lengths == farthest[parts])
    axes[parts[ends]] = gaps[ends]
    middles = np.zeros(len(wanted))
    for _ in range(_BISECTING_STEPS):
        above = np.einsum("ij,ij->i", gaps, axes[parts]) > middles[parts]
        masses, means = moments(gaps, weights, 2 * parts + above, 2 * len(wanted))
        axes = means[1::2] - means[::2]
        middles = np.einsum("ij,ij->i", axes, means[1::2] + means[::2]) / 2
    low, high = masses[::2], masses[1::2]
    gains = low * high / np.maximum(low + high, 1e-300) * np.einsum("ij,ij->i", axes, axes)
    upper = np.zeros(len(labels), bool)
    upper[active] = above & (gains > 0)[parts]
    return upper, gains


@kernel(fastmath=ANY_ORDER)
def _ward(means: Floats, weights: Floats, into: Ints, costs: Floats) -> int:
    """By the nearest-neighbour chain, part i goes into `into[i]` at `costs[i]`. Counts the distances."""
    count, width = means.shape
    chain = np.empty(count, np.int64)
    length = taken = 0
    left = count
    while left > 1:
        if length == 0:
            # A merge keeps the lower number, so part 0 is always there.
            chain[0], length = 0, 1
        top = chain[length - 1]
        before = chain[length - 2] if length > 1 else -1
        nearest, least = -1, np.inf
        for other in range(count):
            if other != top and into[other] == other:
                cost = 0.0
                for column in range(width):
                    gap = means[top, column] - means[other, column]
                    cost += gap * gap
                cost *= weights[top] * weights[other] / (weights[top] + weights[other])
                if nearest < 0 or cost < least or (cost == least and other == before):
                    nearest, least = other, cost
        taken += left - 1
        # Rounding can lead the chain back to any of its links, not only the last.
        loops = False
        for link in range(length):
            loops |= chain[link] == nearest
        if not loops:
            chain[length] = nearest
            length += 1
            continue
        length = length - 2 if nearest == before else 0
        stays, goes = (top, nearest) if top < nearest else (nearest, top)
        weights[stays] += weights[goes]
        for column in range(width):
            means[stays, column] += (
                (means[goes, column] - means[stays, column]) * weights[goes] / weights[stays]
            )
        into[goes], costs[goes] = stays, least
        left -= 1
    return taken
