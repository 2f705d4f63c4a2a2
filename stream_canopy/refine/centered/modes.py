"""Finds the number of clusters: cuts the points into cells, then merges those with no valley between."""

from typing import NamedTuple

import numpy as np

from stream_canopy.refine.centered.geometry import heaviest, renumber
from stream_canopy.refine.centered.lloyd import lloyd
from stream_canopy.refine.centered.merging import FIRM_CONTACT, RESTING, STANDING, Evidence, merge
from stream_canopy.refine.centered.points import Fit, Points
from stream_canopy.refine.centered.resize import cut_down
from stream_canopy.refine.centered.standing import MOST_MOVED, Earlier, affordable
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Flags, Ints

_CELL_SIZES = (4, 32)
_CELL_STEPS = 3
# Small parts show a valley only faintly, so the first pass gives them the benefit of the doubt.
_FIRST_PASS = Evidence(strength=2.0, depth=1.0)
_LAST_PASS = Evidence(strength=3.0, depth=1.0)
_LATE_PASSES = (Evidence(strength=2.5, depth=1.0), _LAST_PASS)
# It takes more to split a standing cluster than to keep two apart, or clusters would flicker.
_TO_SPLIT = Evidence(strength=4.0, depth=0.8)
_MANY_PARTS = 12
_SURE_SIZE = 1000  # points enough for a part to show its own valleys
_MOSTLY = 0.75
_RUN_TOGETHER = 2.5  # the growth of the largest of the parts under that size
_FEWEST_TO_HOST, _FAR_LARGER = 8, 4
_STRAY_PASSES = 6
_STRAY_BUDGET = 2e9
# A host is judged against one part at a time. In many dimensions a loose one has all the others in its tail.
_MOST_GUESTS = 64


class Modes(NamedTuple):
    labels: Ints
    cells: Ints
    afresh: bool  # they owe nothing to the earlier clusters
    postponed: bool = False  # some splits wait for the next refinement


def find_modes(points: Points, earlier: Earlier | None) -> Modes:
    """Clusters with one mode each. Those of an earlier refinement stand until the evidence is clear."""
    labels = cut_down(
        points.rows, points.weights, points.homes, int(np.clip(len(points) ** 0.5 / 2, *_CELL_SIZES))
    )
    cells, fresh = lloyd(points, points.moments(labels).means, labels, steps=_CELL_STEPS), None
    if earlier is None or earlier.is_due:
        fresh = _join(points, cells, renumber(cells.chosen), np.zeros(len(points), np.int64))
        if earlier is None or earlier.yields_to(fresh, points.weights):
            return Modes(fresh, cells.chosen, afresh=True)
    points.spent = 0  # the fresh look has its own budget
    resting = np.append(earlier.resting, False)[earlier.labels] & ~earlier.outlying
    before, calm = earlier.labels + 1, np.append(False, earlier.fitting)
    labels = _split(points, cells, before, np.where(resting, 0, cells.chosen + 1))
    if fresh is not None:
        # Cells can chain across a valley that is plain between the larger parts of the fresh look.
        labels = _split(points, cells, labels + 1, fresh)
    if fresh is not None and not earlier.prototypes.gaussian:
        # Clusters that still fit are judged against each other only if that look puts them together.
        # Gaussians never are: they overlap, so their borders need not lie in a valley.
        homes = heaviest(before, fresh, points.weights, len(calm)) + 1
        calm &= np.bincount(homes[1:], minlength=homes[0] + 1)[homes] < 2
    mains = heaviest(before, labels, points.weights)[before]
    waiting = _waiting(points, earlier, labels, mains)
    labels = np.where(waiting, mains, labels)
    ranks = np.where((before > 0) & (labels == mains), np.where(resting | calm[before], RESTING, STANDING), 0)
    return Modes(_join(points, cells, renumber(labels), ranks), cells.chosen, False, bool(waiting.any()))


def _waiting(points: Points, earlier: Earlier, parts: Ints, mains: Ints) -> Flags:
    """The points whose part leaves an unchanged cluster only later, so that few move at once.

    The lightest part never waits.
    """
    steady = np.append(~earlier.changed & (not earlier.memory.is_guess), False)[earlier.labels]
    leaving = (parts != mains) & steady & ~earlier.outlying
    shares = np.bincount(parts, points.weights * leaving) / points.weights.sum()
    return ~affordable(shares, max(MOST_MOVED, shares.min(where=shares > 0, initial=1)))[parts]


def _join(points: Points, cells: Fit, labels: Ints, standing: Ints) -> Ints:
    """Merges parts with no valley between them, in ever stricter passes."""

    def merged(edges: Ints, evidence: Evidence) -> Ints:
        return renumber(merge(points, labels, edges, evidence, standing))

    labels, bar = merged(_borders(cells, labels), _FIRST_PASS), _FIRST_PASS
    # Chance leaves few parts standing, except along a line. So many faint valleys vouch for each other, and a
    # stricter pass that runs their parts together has only lacked the points to be sure of each.
    sizes = np.bincount(labels)
    small = (sizes < _SURE_SIZE)[labels]
    clumpy = points.width > 1 and (sizes >= _FEWEST_TO_HOST).sum() >= _MANY_PARTS and small.mean() > _MOSTLY
    unsure = points.weights * small
    limit = _RUN_TOGETHER * np.bincount(labels, unsure).max() if clumpy else np.inf
    for evidence in _LATE_PASSES:
        edges = _borders(cells, labels)
        if evidence is _LAST_PASS:
            edges = np.append(edges, _overlaps(points, labels), axis=1)
        if np.bincount(fewer := merged(edges, evidence), unsure).max() > limit:
            break
        labels, bar = fewer, evidence
    if len(loners := _loners(points, labels, standing)):
        groups = cut_down(points.rows[loners], points.weights[loners], np.zeros_like(loners), _CELL_SIZES[1])
        labels[loners] = labels.max() + 1 + groups
        labels = renumber(labels)
        # The two halves of a cut are numbered in turn.
        cut = np.unique(labels[loners])
        labels = merged(np.tile([cut[:-1], cut[1:]], FIRM_CONTACT), bar)
    # A long tail joins its cluster piece by piece.
    for _ in range(_STRAY_PASSES):
        count, labels = labels.max(), merged(_strays(points, labels), bar)
        if labels.max() == count:
            break
    return labels


def _split(points: Points, cells: Fit, before: Ints, parts: Ints) -> Ints:
    """Splits the clusters, numbered from 1, at valleys between their parts."""
    keys, labels = np.unique(before << 32 | parts, return_inverse=True)
    edges = _borders(cells, labels)
    nowhere = np.zeros(len(points), np.int64)
    one, other = (keys >> 32)[edges]
    labels = merge(points, labels, edges[:, (one == other) & (one > 0)], _TO_SPLIT, nowhere)
    # Pieces that do not touch their cluster's main part are judged against it all the same.
    mains = heaviest(before, labels, points.weights)[before]
    return renumber(merge(points, labels, np.stack([labels, mains])[:, before > 0], _TO_SPLIT, nowhere))


def _borders(cells: Fit, labels: Ints) -> Ints:
    """Pairs of labels that meet: they share a cell, or one has a point whose runner-up is the other's."""
    holders = np.full(len(cells.prototypes.means) + 1, -1)
    holders[cells.chosen] = labels
    edges = np.stack([np.tile(labels, 2), holders[np.append(cells.runner_up, cells.chosen)]])
    return edges[:, (edges[1] >= 0) & (edges[0] != edges[1])]


def _overlaps(points: Points, labels: Ints) -> Ints:
    """Pairs of labels that share a canopy. Repeats of one record have several, but only one runner-up."""
    holders = heaviest(points.homes, labels, points.weights, len(points.centers.ids))
    near = points.canopies.heads(4)
    edges = np.stack([labels[near.rows()], holders[near.items]])
    return edges[:, (edges[1] >= 0) & (edges[0] != edges[1])]


def _loners(points: Points, labels: Ints, standing: Ints) -> Ints:
    """The points of tiny stray parts, if they are too many to be tails.

    Where a later group is wider than the thresholds foresaw, each of its records has a canopy to itself.
    """
    tiny = (np.bincount(labels) < _FEWEST_TO_HOST) & (np.bincount(labels, standing) == 0)
    enough = max(4 * _CELL_SIZES[1], len(points) // 20)
    if tiny[labels].sum() >= enough:
        tiny &= np.bincount(_strays(points, labels)[0], minlength=len(tiny)) > 0
    loners = np.flatnonzero(tiny[labels])
    return loners if len(loners) >= enough else loners[:0]


def _strays(points: Points, labels: Ints) -> Ints:
    """Pairs each part with the nearest far larger one in whose tail it may lie, though they share no canopy.

    The tail reaches twice as far as the farthest point.
    """
    weights, sizeable = np.bincount(labels, points.weights), np.bincount(labels) >= _FEWEST_TO_HOST
    hosts = np.flatnonzero(sizeable & (weights >= _FAR_LARGER * weights.min()))
    if not len(hosts):
        return np.empty((2, 0), np.int64)
    means, reach = points.moments(labels).means, np.zeros(len(weights))
    np.maximum.at(reach, labels, 4 * points.gaps(means, labels))
    hosts = hosts[np.argsort(-weights[hosts], kind="stable")][: max(1, int(_STRAY_BUDGET / means.size))]
    means -= means[hosts[0]]
    lengths, larger = np.einsum("ij,ij->i", means, means), means[hosts].T
    nearest, least = np.empty(len(means), np.int64), np.empty(len(means))
    for parts in np.array_split(np.arange(len(means)), len(means) * len(hosts) // 1_000_000 + 1):
        gaps = lengths[parts, None] + lengths[hosts] - 2 * means[parts] @ larger
        gaps[(gaps >= reach[hosts]) | (_FAR_LARGER * weights[parts, None] > weights[hosts])] = np.inf
        nearest[parts], least[parts] = hosts[gaps.argmin(axis=1)], gaps.min(axis=1)
    points.count(len(means) * len(hosts))
    guests = np.argsort(least, kind="stable")[: np.count_nonzero(least < np.inf)]
    large = guests[sizeable[guests]]
    guests = np.append(
        guests[~sizeable[guests]], Lists.of(nearest[large], large, 0).heads(_MOST_GUESTS).items
    )
    return np.stack([guests, nearest[guests]])
