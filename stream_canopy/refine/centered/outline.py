"""Draws clusters of any shape with as few prototypes as it can, so that new records can be labelled."""

import numpy as np

from stream_canopy.refine.centered.geometry import Prototypes, heaviest
from stream_canopy.refine.centered.lloyd import follow
from stream_canopy.refine.centered.modes import Modes
from stream_canopy.refine.centered.points import Earlier, Fit, Points
from stream_canopy.spaces.base import Flags, Floats, Ints

# What draws a cluster: its earlier prototypes unmoved, those following their points, its mean, or its cells.
_RESTING, _KEPT, _MEAN, _CELLS = range(4)
# The share of a cluster that its prototypes may lose to its neighbours'.
_MOST_LOST = 0.04


def outline(points: Points, modes: Modes, earlier: Earlier | None) -> tuple[Fit, Floats]:
    """The prototypes, and each cluster's baseline for `Earlier.resting`.

    A cluster tries the next way of drawing if it loses too many points to a neighbour, or takes them.
    """
    labels = modes.labels
    weights = np.bincount(labels, points.weights)
    ways, kept, origins = _inherit(points, labels, earlier)
    for _ in range(4):
        keys = labels << 32 | np.choose(ways[labels], [kept, kept, 0, modes.cells])
        firsts, chosen = np.unique(keys, return_index=True, return_inverse=True)[1:]
        clusters, means = labels[firsts], points.moments(chosen).means
        if earlier:
            old = ways[clusters] <= _KEPT
            means[old] = earlier.prototypes.means[kept[firsts[old]]]
            means = np.where((ways[clusters] == _KEPT)[:, None], follow(points, means, chosen, True), means)
        fit = points.assign(Prototypes.at(means, clusters), chosen)
        lost = fit.labels != labels
        lost &= (np.bincount(labels, points.weights * lost) > _MOST_LOST * weights)[labels]
        blamed = np.unique(np.append(labels[lost], fit.labels[lost]))
        blamed = blamed[(ways[blamed] > _RESTING) & (ways[blamed] < _CELLS)]
        if not len(blamed):
            break
        ways[blamed] += 1
    baselines = measure(points, fit.prototypes, fit.chosen)
    if earlier:
        baselines[ways == _RESTING] = earlier.baselines[origins[ways == _RESTING]]
    return fit, baselines


def measure(points: Points, prototypes: Prototypes, chosen: Ints) -> Floats:
    """For each cluster, its number of points and their mean squared distance to their prototypes."""
    count = prototypes.clusters.max() + 1
    known = chosen >= 0
    gaps = points.gaps(prototypes.means, np.maximum(chosen, 0))[known]
    labels, weights = prototypes.clusters[chosen[known]], points.weights[known]
    shares = weights / np.bincount(labels, weights)[labels]
    return np.column_stack([np.bincount(labels, minlength=count), np.bincount(labels, shares * gaps, count)])


def _inherit(points: Points, labels: Ints, earlier: Earlier | None) -> tuple[Ints, Ints, Ints]:
    """Each cluster's first way of drawing, each point's earlier prototype, and each cluster's origin."""
    count = labels.max() + 1
    if earlier is None:
        return np.full(count, _MEAN), np.zeros(len(points), np.int64), np.full(count, -1)
    known = np.flatnonzero(earlier.chosen >= 0)
    heirs = heaviest(earlier.chosen[known], labels[known], points.weights[known])
    known = known[heirs[earlier.chosen[known]] == labels[known]]
    mains = heaviest(labels[known], earlier.chosen[known], points.weights[known], count)
    kept = np.maximum(mains[labels], 0)
    kept[known] = earlier.chosen[known]
    origins = np.append(earlier.prototypes.clusters, -1)[mains]
    single: Flags = np.bincount(labels, kept != mains[labels]) == 0
    ways = np.where(single & (mains >= 0), _KEPT, _MEAN)
    if earlier.steady:
        foreign = np.bincount(labels, (earlier.labels >= 0) & (earlier.labels != origins[labels]), count)
        ways[np.append(earlier.resting, False)[origins] & (foreign <= 0.2 * np.bincount(labels))] = _RESTING
    return ways, kept, origins
