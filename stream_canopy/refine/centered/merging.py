"""Merges neighbouring parts until a valley lies between each pair that is left."""

from functools import partial
from typing import NamedTuple

import numpy as np

from stream_canopy.refine.centered.geometry import Prototypes, moments, roots, squared_gaps
from stream_canopy.refine.centered.points import Points
from stream_canopy.refine.centered.valleys import MOST_WHITENED, valleys
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Flags, Floats, Ints
from stream_canopy.spaces.compiled import kernel

_BUDGET = 1e10
# A pair that was found apart is judged again once either part has grown by this factor.
_GROWTH = 1.25
# A valley this faint still keeps two standing clusters apart.
_FAINT = 1.0
# A few points often look like a mode by chance: the valley must be surer by this much over their number.
_DOUBT = 4.0
# A pair is lopsided once it has this many times the points of its smaller part.
_LOPSIDED = 4
# A part is thinned for a judgement once it has this many points, and 16 times those of the other.
_PLENTY = 2048
# Parts of this many points that touch at fewer than this many are apart, even if no straight line shows it.
_LARGE, FIRM_CONTACT = 256, 8
# Parts of up to each size merge unjudged while there are more of them than this. One point shows no valley.
_CRUMBS = {1: 0, 2: 1000, 4: 1000, 8: 1000}
# What a point lends its part, if it is in the main piece of an earlier cluster.
STANDING, RESTING = 1, 2


class Evidence(NamedTuple):
    """A valley keeps parts apart if it is `strength` standard deviations below `depth` of the lower peak."""

    strength: float
    depth: float


def merge(points: Points, labels: Ints, edges: Ints, evidence: Evidence, standing: Ints) -> Ints:
    """Judges the pairs of labels in `edges`, one for each contact, cheapest by Ward's measure first.

    A pair with no valley merges, and the border of any other moves to the valley's floor. Two parts with
    `standing` points keep their border, and need only a faint valley to stay apart; none if one is resting.
    """
    if (edges[0] == edges[1]).all():
        return labels
    graph = _Graph(points, labels, edges, standing)
    for size, most in _CRUMBS.items():
        graph.sweep(size, most)
    while points.spent < _BUDGET and len(due := graph.next_pairs()):
        graph.judge(due, evidence)
    return graph.labels


class _Graph:
    """Parts, and the edges between neighbours. A label that was merged away stays unused."""

    def __init__(self, points: Points, labels: Ints, edges: Ints, standing: Ints) -> None:
        self.points, self.labels = points, labels.copy()
        self.weights, self.means = moments(points.smooth_rows, points.weights, labels)
        self.sizes, self.standing = np.bincount(labels), np.zeros(len(self.weights), np.int64)
        np.maximum.at(self.standing, labels, standing)
        self.edges, _, self.contacts = _distinct(edges, np.ones(edges.shape[1]))
        self.judged_at = np.zeros(self.edges.shape)  # each end's weight when the pair was last found apart
        self.spans = self._spans(self.edges)

    def sweep(self, size: int, most: int) -> None:
        """Sends all the parts of up to `size` points along their cheapest edges at once."""
        if len(self.sizes) <= most or np.count_nonzero(self.sizes <= size) <= most:
            return
        order = np.argsort(self._costs(np.arange(len(self.spans))), kind="stable")
        ends, others = self.edges[:, order].T.ravel(), self.edges[::-1, order].T.ravel()
        crumbs, firsts = np.unique(ends, return_index=True)
        small = (self.sizes[crumbs] <= size) & (self.standing[crumbs] == 0)
        if small.sum() > most:
            own = np.arange(len(self.sizes))
            into = own.copy()
            into[crumbs[small]] = others[firsts[small]]
            self._contract(roots(np.where((into[into] == own) & (own < into), own, into)))

    def next_pairs(self) -> Ints:
        """The edges that are due a judgement and are the cheapest such edge at both their ends."""
        if not len(self.spans):
            return self.edges[0]
        grown = self.weights[self.edges] > _GROWTH * self.judged_at
        due = np.flatnonzero((grown[0] | grown[1]) & (self.standing[self.edges].sum(axis=0) <= RESTING))
        lows, highs = self.edges[:, due]
        costs, least = self._costs(due), np.full(len(self.sizes), np.inf)
        np.minimum.at(least, lows, costs)
        np.minimum.at(least, highs, costs)
        due = due[(costs == least[lows]) & (costs == least[highs])]
        # Of edges that tie at a part, the first goes.
        firsts = np.unique(self.edges[:, due].T, return_index=True)[1]
        return due[np.bincount(firsts // 2, minlength=len(due)) == 2]

    def judge(self, due: Ints, evidence: Evidence) -> None:
        points, pairs = self.points, self.edges[:, due]
        parts, fewest = pairs.T.ravel(), self.sizes[pairs].min(axis=0)
        sides, masses = self._read(parts, np.repeat(np.maximum(_PLENTY, 16 * fewest), 2))
        look = partial(_valleys_near_and_far, points, sides, masses, evidence.depth)
        strengths, beyond = look(points.smooth_rows, self.means[parts])
        if points.width > MOST_WHITENED:
            # Wide parts have too few points to show their shape, except along the leading axes.
            axes, rows = points.leading
            narrow, narrow_beyond = look(rows, self.means[parts] @ axes)
            beyond = np.where((narrow > strengths)[sides.rows() >> 1], narrow_beyond, beyond)
            strengths = np.maximum(strengths, narrow)
        points.spent += 6 * len(masses) * (points.width + 32) + 60 * self.edges.size + 4 * len(points)

        grazing = (fewest >= _LARGE) & (self.contacts[due] < FIRM_CONTACT) & (points.width > 1)
        firm = grazing | self.standing[pairs].all(axis=0)
        apart = grazing | (strengths >= np.where(firm, _FAINT, evidence.strength + _DOUBT / fewest))
        side = sides.rows()
        crossing = (apart & ~firm)[side >> 1] & (beyond != side & 1)
        self._cross(sides.items[crossing], side[crossing], parts)
        self.judged_at[:, due] = self.weights[pairs]
        if not apart.all():
            into = np.arange(len(self.sizes))
            into[pairs[1, ~apart]] = pairs[0, ~apart]
            self._contract(into)

    def _read(self, parts: Ints, most: Ints) -> tuple[Lists, Floats]:
        """The points of each part, thinned to about `most`, and the weight that each then stands for."""
        place = np.full(len(self.sizes), -1)
        place[parts] = np.arange(len(parts))
        rows = np.flatnonzero((place >= 0)[self.labels])
        side = place[self.labels[rows]]
        shares = np.minimum(1, most / self.sizes[parts])
        # Multiples of the golden ratio fall evenly, whatever the order of the rows.
        kept = np.modf(rows * 0.6180339887498949)[0] < shares[side]
        sides = Lists.of(side[kept], rows[kept], len(parts))
        return sides, self.points.weights[sides.items] / shares[sides.rows()]

    def _cross(self, rows: Ints, side: Ints, parts: Ints) -> None:
        """Moves points from `parts[side]` to the other part of its pair."""
        self.labels[rows], other = parts[side ^ 1], np.arange(len(parts)) ^ 1
        lost, centers = moments(self.points.smooth_rows[rows], self.points.weights[rows], side, len(parts))
        counts, means = np.bincount(side, minlength=len(parts)), self.means[parts]
        self.sizes[parts] += counts[other] - counts
        self.weights[parts] = np.maximum(self.weights[parts] + lost[other] - lost, 1e-9 * self.weights[parts])
        shifts = lost[other, None] * (centers[other] - means) - lost[:, None] * (centers - means)
        self.means[parts] += shifts / self.weights[parts, None]

    def _contract(self, into: Ints) -> None:
        goes = np.flatnonzero(into != np.arange(len(into)))
        changed = np.zeros(len(into), bool)
        changed[goes] = changed[into[goes]] = True
        parts = np.flatnonzero(changed)
        stays, groups = np.unique(into[parts], return_inverse=True)
        self.weights[stays], self.means[stays] = moments(self.means[parts], self.weights[parts], groups)
        np.add.at(self.sizes, into[goes], self.sizes[goes])
        np.maximum.at(self.standing, into[goes], self.standing[goes])
        self.labels = into[self.labels]

        touched = changed[self.edges[0]] | changed[self.edges[1]]
        rest, redo = np.flatnonzero(~touched), np.flatnonzero(touched)
        # Of two edges that become one, the one that was judged on more points counts.
        redo = redo[np.argsort(-self.judged_at[:, redo].sum(axis=0), kind="stable")]
        moved, judged_at = into[self.edges[:, redo]], self.judged_at[:, redo]
        edges, firsts, contacts = _distinct(moved, self.contacts[redo])
        judged_at = np.where(moved[0] > moved[1], judged_at[::-1], judged_at)[:, firsts]
        self.edges = np.append(self.edges.take(rest, axis=1), edges, axis=1)
        self.judged_at = np.append(self.judged_at.take(rest, axis=1), judged_at, axis=1)
        self.contacts = np.append(self.contacts[rest], contacts)
        self.spans = np.append(self.spans[rest], self._spans(edges))

    def _spans(self, edges: Ints) -> Floats:
        """The squared lengths of edges that are in order of their first ends."""
        self.points.count(edges.shape[1])
        self.points.spent += edges.shape[1] * (self.points.width + 200)
        starts = np.append(0, np.cumsum(np.bincount(edges[0])))
        return Prototypes.at(self.means).costs(self.means, Lists(starts, np.ascontiguousarray(edges[1])))

    def _costs(self, chosen: Ints) -> Floats:
        one, other = self.weights[self.edges.take(chosen, axis=1)]
        return self.spans[chosen] / (1 / one + 1 / other)


def _distinct(edges: Ints, contacts: Floats) -> tuple[Ints, Ints, Floats]:
    """Each pair of different labels once, in order and the lower first; where it first came; its contacts."""
    keys = np.minimum(*edges) << 32 | np.maximum(*edges)
    found = np.empty((2, len(keys)), np.int64), np.empty(len(keys), np.int64), np.zeros(len(keys))
    count = _add_runs(keys, keys.argsort(kind="stable"), contacts, *found)
    return found[0][:, :count].copy(), found[1][:count], found[2][:count]


@kernel
def _add_runs(keys: Ints, order: Ints, contacts: Floats, edges: Ints, firsts: Ints, totals: Floats) -> int:
    count, last = 0, -1
    for at in order:
        low, high = keys[at] >> 32, keys[at] & 0xFFFFFFFF
        if low != high:
            if keys[at] != last:
                edges[0, count], edges[1, count], firsts[count], last = low, high, at, keys[at]
                count += 1
            totals[count - 1] += contacts[at]
    return count


def _valleys_near_and_far(
    points: Points, sides: Lists, masses: Floats, depth: float, rows: Floats, means: Floats
) -> tuple[Floats, Flags]:
    """Looks for a valley in each whole pair, and for a lopsided one also in a ball around its smaller part.

    The far reaches of a large part would fill the valley between it and any small one, and it would swallow
    one after another.
    """
    side = sides.rows()
    sizes = sides.lengths().reshape(-1, 2)
    strengths, beyond = valleys(rows, masses, sides, depth)
    points.count(len(side))
    room = _LOPSIDED * sizes.min(axis=1)
    lopsided = (sizes.sum(axis=1) > room) & (sizes.min(axis=1) >= 4)
    if not lopsided.any():
        return strengths, beyond
    near = np.flatnonzero(lopsided[side >> 1])
    pair = side[near] >> 1
    gaps = squared_gaps(rows[sides.items[near]], means, 2 * pair + sizes.argmin(axis=1)[pair])
    ranks = np.arange(len(near)) - np.searchsorted(pair, pair)
    near = np.sort(near[np.lexsort((gaps, pair))][ranks < room[pair]])
    local, local_beyond = valleys(
        rows, masses[near], Lists.of(side[near], sides.items[near], sizes.size), depth
    )
    points.count(len(gaps) + len(near))
    surer = local > strengths
    beyond = np.where(surer[side >> 1], side & 1, beyond).astype(bool)
    beyond[near] = np.where(surer[side[near] >> 1], local_beyond, beyond[near])
    return np.maximum(strengths, local), beyond
