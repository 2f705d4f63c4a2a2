"""Takes from a new fit only what moves few records of a steady stream. Elsewhere the old prototypes stay."""

import numpy as np

from stream_canopy.refine.centered.geometry import Prototypes, heaviest, renumber, roots
from stream_canopy.refine.centered.points import Fit, Points
from stream_canopy.refine.centered.standing import MOST_MOVED, Earlier, affordable
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Flags, Floats, Ints

# New prototypes also take a few records from their neighbours.
_WITH_BORDERS = 1.4 * MOST_MOVED
_NEGLIGIBLE = 1e-4
_MOST_TRIES = 4


def restrain(points: Points, parts: Ints, fit: Fit, earlier: Earlier) -> tuple[Fit, Ints]:
    """`fit` was made from `parts`. Also gives, for each cluster, the earlier one that it still is, or -1."""
    reforms = _Reforms(points, fit, earlier)
    taken, clusters = reforms.wanted, np.arange(reforms.news)
    if reforms.costs(fit.labels, np.ones_like(taken)).sum() > _NEGLIGIBLE:
        large = reforms.regrouped(parts) > MOST_MOVED
        for tries_left in reversed(range(_MOST_TRIES)):
            fit, clusters = reforms.mix(taken)
            costs = reforms.costs(clusters[fit.labels], taken)
            if (sure := np.flatnonzero(large & (costs > 0))).size:
                # Such a split or merge could never be afforded, but the valleys call for it. It goes alone.
                allowed = costs == 0
                allowed[sure[costs[sure].argmin()]] = True
            else:
                allowed = affordable(costs, _WITH_BORDERS, ahead=reforms.regroups)
            if allowed.all() or not tries_left:
                break
            taken = taken & allowed
    return fit, np.where(taken[reforms.of[clusters]], -1, reforms.ids[clusters])


class _Reforms:
    """Sets of new and old clusters that stand or fall together: a split, a merge, or one drawn again.

    Clusters are numbered with the new ones first.
    """

    def __init__(self, points: Points, fit: Fit, earlier: Earlier) -> None:
        self._points, self._fit, self._earlier = points, fit, earlier
        self._before, self._shares = earlier.labels, points.weights / points.weights.sum()
        steady = np.append(~earlier.changed, False)[self._before]
        self._settled = steady & ~earlier.outlying
        self.news = fit.prototypes.clusters.max() + 1
        self.of, self.ids = self._match(fit.labels, self.news)
        of_new, of_old = np.split(self.of, [self.news])
        made, ended = (np.bincount(side, minlength=self.of.max() + 1) for side in (of_new, of_old))
        unfit = np.bincount(of_old, ~earlier.fitting, len(made)) > 0
        # A speck that has changed does not free the large cluster that it joins.
        votes = np.bincount(self._before + 1, np.where(steady, -self._shares, self._shares), len(of_old) + 1)
        changed = np.bincount(of_old, votes[1:], len(made)) > 0
        self._free = changed | (ended == 0) | (made == 0) | (earlier.memory.is_guess & (made > ended))
        self.regroups: Flags = made + ended > 2
        self.wanted: Flags = self._free | unfit | self.regroups

    def costs(self, labels: Ints, taken: Flags) -> Floats:
        """The share of the records that each reform moves to another id, unless the stream has changed."""
        rows = np.flatnonzero(self._settled & (self.ids[labels] != self._before))
        left, entered = self.of[self.news + self._before[rows]], self.of[labels[rows]]
        blamed = np.where(taken[entered], entered, left)
        counts = taken[blamed] & ~self._free[left] & ~self._free[entered]
        return np.bincount(blamed, counts * self._shares[rows], len(taken)).astype(np.float64)

    def regrouped(self, parts: Ints) -> Floats:
        """The share of the records that the splits and merges in `parts` move, by reform."""
        count = parts.max() + 1
        sets, ids = self._match(parts, count)
        moves = self._settled & (ids[parts] != self._before) & (sets[parts] == sets[count + self._before])
        reforms = self.of[self.news + self._before[moves]]
        return np.bincount(reforms, self._shares[moves], len(self.wanted)).astype(np.float64)

    def mix(self, taken: Flags) -> tuple[Fit, Ints]:
        """The fit with only these reforms, and which cluster each of its own is."""
        points, fit, earlier = self._points, self._fit, self._earlier
        if taken.all():
            return fit, np.arange(self.news)
        new, old = fit.prototypes, earlier.prototypes
        old = old._replace(clusters=self.news + old.clusters)
        is_new, is_old = taken[self.of[new.clusters]], ~taken[self.of[old.clusters]]
        mixed = Prototypes._make(
            np.concatenate([a[is_new], b[is_old]]) for a, b in zip(new, old, strict=True)
        )
        clusters, numbers = np.unique(mixed.clusters, return_inverse=True)
        # A point whose own two prototypes are both left out starts from the heaviest old one of that reform.
        stays, reform = np.append(is_old, False)[earlier.chosen], self.of[fit.labels]
        olds = earlier.chosen[stays]
        mains = heaviest(self.of[old.clusters[olds]], olds, points.weights[stays], len(taken))
        chosen = len(is_new) + np.where(stays, earlier.chosen, mains[reform])
        chosen = np.where(taken[reform] & ~stays, fit.chosen, chosen)
        places = np.cumsum(np.append(is_new, is_old)) - 1
        anew, was = points.place(mixed.means, places[chosen]), earlier.placed
        # Placed again, an old prototype would reach a few more canopies each time, and take their records.
        kept = is_old[was.items]
        slots, bare = was.rows()[kept], np.ones(len(was.starts) - 1, bool)
        bare[slots] = False
        added = (anew.items < is_new.sum()) | bare[anew.rows()]
        items = np.append(places[len(is_new) + was.items[kept]], anew.items[added])
        placed = Lists.of(np.append(slots, anew.rows()[added]), items, len(bare))
        return points.choose(mixed._replace(clusters=numbers), placed), clusters

    def _match(self, labels: Ints, news: int) -> tuple[Ints, Ints]:
        """Ties each cluster to the one that it shares most with.

        Gives the set that each is then in, and the old cluster whose id it will have, or -1.
        """
        known, olds = self._before >= 0, len(self._earlier.changed)
        before, after, weights = self._before[known], labels[known], self._points.weights[known]
        sources, own = heaviest(after, before, weights, news), np.arange(news + olds)
        ties = np.append(np.where(sources < 0, -1, news + sources), heaviest(before, after, weights, olds))
        ties = np.where(ties < 0, own, ties)
        mutual = ties[ties] == own
        sets = renumber(roots(np.where(mutual, np.minimum(own, ties), ties)))
        return sets, np.append(np.where(mutual[:news], sources, -1), np.arange(olds))
