"""What the last refinement left standing, and how much it takes to overturn it."""

from typing import NamedTuple

import msgspec
import numpy as np

from stream_canopy.refine.centered.gaussians import soft_means
from stream_canopy.refine.centered.geometry import Prototypes, cheapest
from stream_canopy.refine.centered.lloyd import shifts
from stream_canopy.refine.centered.points import Fit, Points
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Flags, Floats, Ints

# The share of a steady stream's records that one refinement's splits may move.
MOST_MOVED = 0.005
# The clusters are looked for afresh whenever the sample has grown by this factor.
_NEW_EVIDENCE = 1.5
# Clusters found among fewer records are a first guess, which any fresh look replaces.
_FIRST_GUESS = 10_000
# So are those of a refinement that saw only one in this many of the present records.
_OUTNUMBERED = 3
# Others yield to this many times as many or as few, or once this share of the records is new to them.
_OTHER_COUNT, _DRIFT = 3, 0.1
# A cluster has changed once its share of the records has grown, or its radius has moved, by this factor.
_CHANGE = 1.25
# Or once its prototypes' squared shifts are this many times what would make them move.
_TRAVELLED = 5
# A point this many radii from its prototype may be of a new group.
_OUTLYING = 6


class Memory(msgspec.Struct, frozen=True):
    """What the next refinement needs to know of this one, besides the prototypes."""

    goal: str  # the settings that they were fitted for
    judged: int = 0  # the size of the sample at the last fresh look
    baselines: bytes = b""  # `_measure` of each cluster when it was drawn, as little-endian float64
    records: int = 0  # the sample's weight
    is_guess: bool = True


class Earlier(NamedTuple):
    """The last refinement's prototypes, and the one that each point has among them; -1 where none reaches."""

    prototypes: Prototypes
    placed: Lists  # by slot
    chosen: Ints
    memory: Memory
    is_due: bool  # a fresh look
    is_weak: bool  # so that whatever a fresh look finds replaces it
    fitting: Flags  # by cluster: its prototypes draw it as well as they did
    changed: Flags  # by cluster: its records are not those of a steady stream
    outlying: Flags  # by point

    @property
    def labels(self) -> Ints:
        return np.append(self.prototypes.clusters, -1)[self.chosen]

    @property
    def resting(self) -> Flags:
        """The fitting clusters that have several prototypes. Judging one again would only redraw it."""
        return self.fitting & (np.bincount(self.prototypes.clusters) > 1)

    def yields_to(self, fresh: Ints, weights: Floats) -> bool:
        """Where groups blur, two fresh looks differ in many records and neither is better."""
        gain = abs(_entropy(fresh, weights) - _entropy(self.labels + 1, weights))
        return self.is_weak or gain >= np.log(_OTHER_COUNT)


def recall(points: Points, prototypes: Prototypes, placed: Lists, memory: Memory) -> Earlier | None:
    """None if no point reaches a prototype."""
    candidates = points.candidates(placed)
    costs = points.costs(prototypes, candidates)
    chosen = cheapest(candidates, costs)[0]
    if (chosen < 0).all():
        return None
    labels, records = np.append(prototypes.clusters, -1)[chosen], points.weights.sum()
    single = np.bincount(prototypes.clusters) == 1
    swollen, changed, fitting = np.ones_like(single), np.ones_like(single), np.zeros_like(single)
    outlying = np.zeros(len(points), bool)
    if memory.baselines:
        now, distances = _measure(points, prototypes, chosen)
        (shares, radii), (old_shares, old_radii) = now.T, _baselines(memory).T
        limits = _CHANGE + 2 / np.sqrt(np.maximum(1, np.bincount(labels + 1, minlength=len(shares) + 1)[1:]))
        swollen = shares > limits * old_shares
        warped = (radii > limits * old_radii) | (old_radii > limits * radii)
        outlying = distances > _OUTLYING * old_radii[labels]
        if prototypes.gaussian:
            targets = soft_means(points, prototypes, candidates, costs)
        else:
            targets = points.moments(chosen, len(prototypes.means)).means
        gains, noises = (
            np.bincount(prototypes.clusters, part)
            for part in shifts(points, prototypes.means, targets, chosen)
        )
        # Cells fit the very points that they were cut from, so their radius grows on a steady stream too.
        changed = swollen | (warped & single) | (gains > _TRAVELLED * noises)
        fitting = ~changed & ~warped & ~(single & (gains > noises))
    drifted = points.weights[np.append(swollen, True)[labels]].sum() > _DRIFT * records
    is_due = len(points) >= _NEW_EVIDENCE * memory.judged
    is_weak = memory.is_guess or drifted or records >= _OUTNUMBERED * memory.records
    return Earlier(prototypes, placed, chosen, memory, is_due, is_weak, fitting, changed, outlying)


def remember(
    points: Points,
    fit: Fit,
    goal: str,
    earlier: Earlier | None = None,
    rested: Ints | None = None,
    postponed: bool = False,
) -> Memory:
    """`rested` has, for each cluster that was not drawn again, the earlier one whose baseline it keeps."""
    baselines, records = _measure(points, fit.prototypes, fit.chosen)[0], round(points.weights.sum())
    judged, is_guess = len(points), records < _FIRST_GUESS
    if earlier and rested is not None:
        baselines[rested >= 0] = _baselines(earlier.memory)[rested[rested >= 0]]
        judged = judged if earlier.is_due and not postponed else earlier.memory.judged
        is_guess = earlier.memory.is_guess
    return Memory(goal, judged, baselines[np.unique(fit.labels)].astype("<f8").tobytes(), records, is_guess)


def affordable(costs: Floats, most: float, ahead: Flags | None = None) -> Flags:
    """The cheapest changes that together cost at most `most`. Those `ahead` are served first."""
    order = np.argsort(costs, kind="stable") if ahead is None else np.lexsort((costs, ~ahead))
    order, allowed = order[costs[order] <= most], costs == 0
    allowed[order[np.cumsum(costs[order]) <= most]] = True
    return allowed


def _baselines(memory: Memory) -> Floats:
    return np.frombuffer(memory.baselines, "<f8").reshape(-1, 2)


def _measure(points: Points, prototypes: Prototypes, chosen: Ints) -> tuple[Floats, Floats]:
    """Each cluster's share of the weight and its radius, and each point's distance to its prototype.

    The radius is a mean of fourth roots, which a long tail does not sway.
    """
    count, known = prototypes.clusters.max() + 1, chosen >= 0
    distances = np.sqrt(points.gaps(prototypes.means, chosen))
    labels, weights = prototypes.clusters[chosen[known]], points.weights[known]
    totals = np.bincount(labels, weights, count)
    radii = np.bincount(labels, weights / totals[labels] * distances[known] ** 0.25, count) ** 4
    return np.column_stack([totals / points.weights.sum(), radii]), distances


def _entropy(labels: Ints, weights: Floats) -> float:
    """The logarithm of the number of clusters, where light ones count for little."""
    shares = np.bincount(labels, weights) / weights.sum()
    return float(-shares[shares > 0] @ np.log(shares[shares > 0]))
