"""Draws clusters of any shape with as few prototypes as it can, so that new records can be labelled."""

import numpy as np

from stream_canopy.refine.centered.geometry import Prototypes, heaviest, squared_gaps
from stream_canopy.refine.centered.lloyd import follow
from stream_canopy.refine.centered.modes import Modes
from stream_canopy.refine.centered.points import Fit, Points
from stream_canopy.refine.centered.standing import Earlier
from stream_canopy.spaces.base import Flags, Floats, Ints

# What draws a cluster: its earlier prototypes unmoved, those following their points, its mean, or its cells.
_RESTING, _KEPT, _MEAN, _CELLS = range(4)
# The share of a cluster that its prototypes may lose to its neighbours', and that much more over the root of
# its size: a small cluster's own borders are less sure than its mean.
_MOST_LOST, _NOISE = 0.01, 1.0
# A valley's floor is not known more closely than this share of the way between two prototypes,
# over the fourth root of the points on one side.
_BORDER = 0.4
_MOST_TRIES = 8
_AT_ONCE = 10_000  # prototypes copied


def outline(points: Points, modes: Modes, earlier: Earlier | None) -> Fit:
    """A cluster tries the next way of drawing if it loses too many points to a neighbour, or takes them.

    Its cells may then take from the next neighbour, so the most faithful try counts, not the last.
    """
    labels = modes.labels
    most_lost = np.bincount(labels, points.weights) * (_MOST_LOST + _NOISE / np.sqrt(np.bincount(labels)))
    ways, kept = _inherit(points, modes, earlier)
    least = np.inf
    for _ in range(_MOST_TRIES):
        keys = labels << 32 | np.choose(ways[labels], [kept, kept, 0, modes.cells])
        firsts, chosen = np.unique(keys, return_index=True, return_inverse=True)[1:]
        clusters, means = labels[firsts], points.moments(chosen).means
        if earlier:
            for old in np.array_split(
                olds := np.flatnonzero(ways[clusters] <= _KEPT), len(olds) // _AT_ONCE + 1
            ):
                means[old] = earlier.prototypes.means[kept[firsts[old]]]
            follow(points, means, chosen, steady=True, mobile=ways[clusters] == _KEPT)
        fit = points.assign(Prototypes.at(means, clusters), chosen)
        lost = fit.labels != labels
        if (loss := points.weights @ lost) < least:
            best, least = fit, loss
        lost &= _well_past(points, means, chosen, fit.chosen)
        lost &= (np.bincount(labels, points.weights * lost) > most_lost)[labels]
        blamed = np.unique(np.append(labels[lost], fit.labels[lost]))
        blamed = blamed[(ways[blamed] > _RESTING) & (ways[blamed] < _CELLS)]
        if not len(blamed):
            break
        ways[blamed] += 1
    return best


def _well_past(points: Points, means: Floats, own: Ints, other: Ints) -> Flags:
    """Whether each point lies clearly on the other prototype's side of the border with its own."""
    rows = np.flatnonzero(own != other)
    ours, theirs = (squared_gaps(points.rows[rows], means, side[rows]) for side in (own, other))
    past = np.zeros(len(points), bool)
    margins = _BORDER / np.bincount(own)[own[rows]] ** 0.25
    past[rows] = ours - theirs > 2 * margins * squared_gaps(means[own[rows]], means, other[rows])
    return past


def _inherit(points: Points, modes: Modes, earlier: Earlier | None) -> tuple[Ints, Ints]:
    """Each cluster's first way of drawing, and each point's earlier prototype."""
    labels, count = modes.labels, modes.labels.max() + 1
    if earlier is None:
        return np.full(count, _MEAN), np.zeros(len(points), np.int64)
    known = np.flatnonzero(earlier.chosen >= 0)
    heirs = heaviest(earlier.chosen[known], labels[known], points.weights[known])
    known = known[heirs[earlier.chosen[known]] == labels[known]]
    mains = heaviest(labels[known], earlier.chosen[known], points.weights[known], count)
    kept = np.maximum(mains[labels], 0)
    kept[known] = earlier.chosen[known]
    origins = np.append(earlier.prototypes.clusters, -1)[mains]
    single: Flags = np.bincount(labels, kept != mains[labels]) == 0
    ways = np.where(single & (mains >= 0), _KEPT, _MEAN)
    if not modes.afresh:
        foreign = np.bincount(labels, (earlier.labels >= 0) & (earlier.labels != origins[labels]), count)
        sizes, old_sizes = (
            np.bincount(labels),
            np.bincount(earlier.labels + 1, minlength=len(earlier.resting) + 1),
        )
        same = (foreign <= 0.2 * sizes) & (sizes >= 0.7 * old_sizes[origins + 1])
        ways[np.append(earlier.resting, False)[origins] & same] = _RESTING
    return ways, kept
