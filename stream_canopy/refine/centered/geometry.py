"""Prototypes, and the arithmetic between them and rows of coordinates."""

from typing import NamedTuple

import numpy as np

from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Flags, Floats, Ints
from stream_canopy.spaces.compiled import kernel

# Lets sums run in SIMD lanes while infinities keep their meaning.
ANY_ORDER = {"reassoc", "contract"}


class Prototypes(NamedTuple):
    """A row's cost at prototype j is |factors[j] (row - means[j])|² + offsets[j].

    For k-means `factors[j]` has no lines and the cost is the squared distance. For a Gaussian it has one line
    (a diagonal) or is square, and the cost is -2 log(weight * density).
    """

    means: Floats  # float32 in a large labeller
    clusters: Ints  # one cluster may have several prototypes
    factors: Floats
    offsets: Floats

    @classmethod
    def at(cls, means: Floats, clusters: Ints | None = None) -> "Prototypes":
        count, width = means.shape
        clusters = np.arange(count) if clusters is None else clusters
        return cls(means, clusters, np.empty((count, 0, width)), np.zeros(count))

    @property
    def gaussian(self) -> bool:
        return self.factors.shape[1] > 0

    def where(self, chosen: Flags) -> "Prototypes":
        if chosen.all():
            return self
        return Prototypes(
            self.means[chosen], self.clusters[chosen], self.factors[chosen], self.offsets[chosen]
        )

    def costs(self, rows: Floats, candidates: Lists) -> Floats:
        """The cost of each row at each of its candidates."""
        return _costs(rows, *candidates, self.means, self.factors, self.offsets)


class Moments(NamedTuple):
    """A summary of the rows under each label."""

    weights: Floats
    means: Floats


def moments(rows: Floats, weights: Floats, labels: Ints, count: int = 0) -> Moments:
    """Rows labelled -1 are left out."""
    count = max(count, labels.max(initial=-1) + 1)
    found = Moments(np.zeros(count), np.zeros((count, rows.shape[1])))
    _add_up(rows, weights, labels, *found)
    return found


def squared_gaps(rows: Floats, means: Floats, labels: Ints) -> Floats:
    """From each row to the mean that its label names."""
    return Prototypes.at(means).costs(rows, Lists.singles(labels))


def renumber(labels: Ints) -> Ints:
    """The same grouping and order with no unused number."""
    return ((np.bincount(labels) > 0).cumsum() - 1)[labels]


def members(labels: Ints) -> Lists:
    return Lists.of(labels, np.arange(len(labels)), 0)


def heaviest(groups: Ints, labels: Ints, weights: Floats, count: int = 0) -> Ints:
    """The label with the most weight in each group; -1 in an empty one."""
    pairs, pair_of = np.unique(groups << 32 | labels, return_inverse=True)
    pairs = pairs[np.argsort(np.bincount(pair_of, weights), kind="stable")]
    found = np.full(max(count, groups.max(initial=-1) + 1), -1)
    found[pairs >> 32] = pairs & 0xFFFFFFFF
    return found


def roots(parents: Ints) -> Ints:
    """Where each chain of parents ends."""
    while not np.array_equal(parents, grandparents := parents[parents]):
        parents = grandparents
    return parents


def cheapest(candidates: Lists, costs: Floats) -> tuple[Ints, Floats]:
    """Each row's cheapest candidate, the lowest of equals, and its cost; -1 where there is none."""
    return _cheapest(*candidates, costs)


@kernel(fastmath=ANY_ORDER)
def _costs(
    rows: Floats, starts: Ints, items: Ints, means: Floats, factors: Floats, offsets: Floats
) -> Floats:
    costs = np.empty(len(items))
    lines, width = factors.shape[1], rows.shape[1]
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            item, cost = items[at], 0.0
            if lines == 0:
                for column in range(width):
                    gap = rows[row, column] - means[item, column]
                    cost += gap * gap
            elif lines == 1:
                for column in range(width):
                    gap = (rows[row, column] - means[item, column]) * factors[item, 0, column]
                    cost += gap * gap
            else:
                for line in range(lines):
                    gap = 0.0
                    for column in range(width):
                        gap += (rows[row, column] - means[item, column]) * factors[item, line, column]
                    cost += gap * gap
            costs[at] = cost + offsets[item]
    return costs


@kernel
def _cheapest(starts: Ints, items: Ints, costs: Floats) -> tuple[Ints, Floats]:
    chosen, leasts = np.empty(len(starts) - 1, np.int64), np.empty(len(starts) - 1)
    for row in range(len(chosen)):
        best, least = -1, np.inf
        for at in range(starts[row], starts[row + 1]):
            # With no branch to mispredict, this is three times as fast.
            better = (best < 0) | (costs[at] < least) | ((costs[at] == least) & (items[at] < best))
            best, least = items[at] if better else best, costs[at] if better else least
        chosen[row], leasts[row] = best, least
    return chosen, leasts


@kernel(fastmath=ANY_ORDER)
def _add_up(rows: Floats, weights: Floats, labels: Ints, totals: Floats, means: Floats) -> None:
    for row in range(len(rows)):
        if labels[row] >= 0:
            totals[labels[row]] += weights[row]
    for row in range(len(rows)):
        label = labels[row]
        if label >= 0:
            share = weights[row] / totals[label]
            for column in range(rows.shape[1]):
                means[label, column] += share * rows[row, column]
