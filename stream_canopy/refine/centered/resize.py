"""Changes the number of parts: more by cutting in two, fewer by Ward's merging."""

import numpy as np

from stream_canopy.refine.centered.geometry import ANY_ORDER, members, renumber, roots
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
    upper, gains = np.zeros(len(labels), bool), np.zeros(len(wanted))
    _bisect(rows, weights, *members(labels), wanted, upper, gains)
    return upper, gains


@kernel(fastmath=ANY_ORDER)
def _bisect(
    rows: Floats, weights: Floats, starts: Ints, items: Ints, wanted: Flags, upper: Flags, gains: Floats
) -> None:
    """The first cut is through the part's mean, across the way to its farthest row."""
    width = rows.shape[1]
    anchor, axis, masses, sums = np.empty(width), np.empty(width), np.empty(2), np.empty((2, width))
    for part in range(len(wanted)):
        if not wanted[part]:
            continue
        own, total, anchor[:] = items[starts[part] : starts[part + 1]], 0.0, 0.0
        for row in own:
            total += weights[row]
        for row in own:
            share = weights[row] / total
            for column in range(width):
                anchor[column] += share * rows[row, column]
        farthest, longest, middle = own[0], 0.0, 0.0
        for row in own:
            length = 0.0
            for column in range(width):
                length += (rows[row, column] - anchor[column]) ** 2
            if length >= longest:
                farthest, longest = row, length
        for column in range(width):
            axis[column] = rows[farthest, column] - anchor[column]
        for step in range(_BISECTING_STEPS):
            masses[:], sums[:], changes = 0.0, 0.0, 0
            for row in own:
                along = 0.0
                for column in range(width):
                    along += (rows[row, column] - anchor[column]) * axis[column]
                side = along > middle
                changes += side != upper[row]
                upper[row], share = side, weights[row] / total
                masses[int(side)] += share
                for column in range(width):
                    sums[int(side), column] += share * (rows[row, column] - anchor[column])
            middle = gains[part] = 0.0
            if masses[0] == 0 or masses[1] == 0:
                break
            for column in range(width):
                low, high = sums[0, column] / masses[0], sums[1, column] / masses[1]
                axis[column] = high - low
                middle += (high - low) * (high + low) / 2
                gains[part] += total * masses[0] * masses[1] * (high - low) ** 2
            if step and not changes:
                break
        if not gains[part] > 0:
            for row in own:
                upper[row] = False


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
