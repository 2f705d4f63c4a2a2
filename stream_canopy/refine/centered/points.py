"""A sample as points in their canopies, and which prototypes each point may be compared with."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.canopy.thresholds import FEW_DISTINCT
from stream_canopy.refine.centered.geometry import Moments, Prototypes, cheapest, moments, squared_gaps
from stream_canopy.refine.clusters import Report, Sample
from stream_canopy.refine.restriction import Lists, reach
from stream_canopy.spaces.base import Floats, Ints, Neighbours, Values

# A record looks for prototypes in only its nearest canopies. Embeddings can lie in hundreds.
_MOST_CANOPIES = 8
# Budgets are in multiplications, so that the result does not depend on the machine.
_SEARCH_BUDGET = 2e8
# Prototypes move little in one step, and finding their canopies costs more than the step.
STEPS_PER_PLACING = 4
# A column with fewer distinct values holds categories, not rounded measurements.
_FEWEST_LEVELS = 5
_LEADING_AXES = 48


class Fit(NamedTuple):
    """Prototypes, the canopies they lie in, and the one that each point chose."""

    prototypes: Prototypes
    placed: Lists  # by slot
    chosen: Ints
    runner_up: Ints  # -1 for a point with one candidate

    @property
    def labels(self) -> Ints:
        return self.prototypes.clusters[self.chosen]


def nearest_canopies(joined: Neighbours) -> Lists:
    return Lists(joined.starts, joined.slots).heads(_MOST_CANOPIES)


def coordinates(centers: Centers, values: Values) -> Floats:
    """As the one type of array that the kernels are compiled for."""
    return np.require(centers.space.coordinates(values), np.float64, ["C", "W"])


def _thin(rows: Floats) -> tuple[Ints, Ints] | None:
    """Where most records come several times, the rows to keep and which of them stands for each row.

    A record sent ten times is no more evidence of a mode than one sent once. One that comes far more often
    than the others keeps copies in proportion.
    """
    if len(rows) < FEW_DISTINCT:
        return None
    factors = np.random.default_rng(0).integers(2**63, size=2 * rows.shape[1], dtype=np.uint64)
    hashes = np.einsum("ij,j->i", rows.view(np.uint32), factors)
    _, which, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    usual = int(np.median(counts))
    if usual < 2 or len(counts) < FEW_DISTINCT:
        return None
    copies = np.maximum(1, counts // (2 * usual))[which]
    _, kept, stand_ins = np.unique(
        which << 32 | np.arange(len(rows)) % copies, return_index=True, return_inverse=True
    )
    return kept, stand_ins


class Points:
    """With `thin`, one point may stand for several repeats of a record: `stand_ins` names each record's."""

    def __init__(self, centers: Centers, sample: Sample, joined: Neighbours, thin: bool = False) -> None:
        self.centers, self.report = centers, Report()
        self.spent = 0  # on merging, which runs in several passes under one budget
        self.rows, canopies = coordinates(centers, sample.values), Lists(joined.starts, joined.slots)
        self.stand_ins = np.arange(len(self.rows))
        if thin and (thinned := _thin(self.rows)):
            kept, self.stand_ins = thinned
            self.rows, canopies = self.rows[kept], canopies.take(kept)
        self.weights = np.bincount(self.stand_ins, sample.weights).astype(np.float64)
        self.canopies, self.homes = canopies.heads(_MOST_CANOPIES), canopies.items[canopies.starts[:-1]]
        # A canopy speaks through the points it is nearest to, and failing those through any that lie in it.
        rows, slots = canopies.rows(), canopies.items
        homeless = np.bincount(self.homes, minlength=len(centers.ids)) == 0
        speaks = (slots == self.homes[rows]) | homeless[slots]
        self._speakers = Lists.of(slots[speaks], rows[speaks], len(centers.ids))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        return int(self.rows.shape[1])

    @cached_property
    def smooth_rows(self) -> Floats:
        """The rows, with each column that was rounded to a grid spread over its step again.

        Otherwise the gap between two neighbouring whole numbers would count as a valley.
        """
        jumps = np.diff(np.sort(self.rows[:: len(self) // 2000 + 1], axis=0), axis=0)
        levels = np.count_nonzero(jumps, axis=0) + 1
        columns = np.flatnonzero((levels >= _FEWEST_LEVELS) & (2 * levels <= len(jumps)))
        if not len(columns):
            return self.rows
        steps = np.where(jumps > 0, jumps, np.inf)[:, columns].min(axis=0)
        rows = self.rows.copy()
        rows[:, columns] += steps * np.random.default_rng(0).uniform(-0.5, 0.5, (len(self), len(columns)))
        return rows

    @cached_property
    def leading(self) -> tuple[Floats, Floats]:
        """Axes that span about the first principal components, and the rows along them."""
        some = self.rows[:: len(self) // 4000 + 1]
        some = some - some.mean(axis=0)
        some /= np.abs(some).max() or 1
        axes = np.random.default_rng(0).normal(size=(self.width, _LEADING_AXES))
        for _ in range(3):
            axes = np.linalg.qr(some.T @ (some @ axes))[0]
        return axes, self.smooth_rows @ axes

    def moments(self, labels: Ints, count: int = 0) -> Moments:
        return moments(self.rows, self.weights, labels, count)

    def gaps(self, means: Floats, labels: Ints) -> Floats:
        """Each point's squared distance to the mean that its label names."""
        self.count(len(self))
        return squared_gaps(self.rows, means, labels)

    def errors(self, means: Floats, labels: Ints) -> Floats:
        """The weighted squared error under each label."""
        return np.bincount(labels, self.weights * self.gaps(means, labels), len(means)).astype(np.float64)

    def count(self, distances: int, unrestricted: int | None = None) -> None:
        self.report.distances += int(distances)
        self.report.unrestricted += int(distances if unrestricted is None else unrestricted)

    def place(self, means: Floats, chosen: Ints) -> Lists:
        """The prototypes in each canopy: those within t1 of its center, and those that hold its points.

        The second kind leaves no point without a cluster, and lets a cluster be wider than a canopy. It is
        the only kind where a mean is not a record, or the model is too large to search on every step.
        """
        held = reach(*self._speakers, Lists.singles(chosen))
        affordable = means.size * len(self.centers) <= _SEARCH_BUDGET
        if not affordable or (values := self.centers.space.from_coordinates(means)) is None:
            return held
        near = nearest_canopies(self.centers.search(values))
        both = Lists.of(
            np.append(held.rows(), near.items), np.append(held.items, near.rows()), len(held.starts) - 1
        )
        return reach(*both, Lists.singles(np.arange(len(means))))

    def candidates(self, placed: Lists) -> Lists:
        return reach(*self.canopies, placed)

    def costs(self, prototypes: Prototypes, candidates: Lists) -> Floats:
        self.count(len(candidates.items), len(self) * len(prototypes.means))
        return prototypes.costs(self.rows, candidates)

    def assign(self, prototypes: Prototypes, chosen: Ints) -> Fit:
        """Each point's choice among the prototypes, which are placed by the points' earlier choices."""
        return self.choose(prototypes, self.place(prototypes.means, chosen))

    def choose(self, prototypes: Prototypes, placed: Lists) -> Fit:
        candidates = self.candidates(placed)
        costs = self.costs(prototypes, candidates)
        chosen = cheapest(candidates, costs)[0]
        costs[candidates.items == np.repeat(chosen, candidates.lengths())] = np.inf
        runner_up, next_least = cheapest(candidates, costs)
        return Fit(prototypes, placed, chosen, np.where(next_least < np.inf, runner_up, -1))
