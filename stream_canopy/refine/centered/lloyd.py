"""Lloyd's k-means under the canopy restriction."""

import numpy as np

from stream_canopy.refine.centered.geometry import Prototypes, cheapest
from stream_canopy.refine.centered.points import Fit, Points
from stream_canopy.spaces.base import Flags, Floats, Ints

_BUDGET = 1e10
# Prototypes move little in one step, and finding their canopies costs more than the step.
_STEPS_PER_PLACING = 4
# A mean has moved once its squared shift passes this share of its points' variance, plus sampling noise.
_SLACK = 0.005


def lloyd(
    points: Points,
    means: Floats,
    chosen: Ints,
    steps: int = 100,
    tolerance: float = 1e-4,
    steady: bool = False,
) -> Fit:
    """Steps from `means`, placed by `chosen`, until the error falls by less than `tolerance` of itself.

    In a `steady` run a prototype keeps its place unless its points have clearly moved.
    """
    error, spent, since_placing = np.inf, 0, 0
    for _ in range(steps):
        if since_placing == 0:
            candidates = points.candidates(points.place(means, chosen))
        costs = points.costs(Prototypes.at(means), candidates)
        chosen, least = cheapest(candidates, costs)
        before, error = error, float(points.weights @ least)
        means = follow(points, means, chosen, steady)
        spent += len(costs) * (points.width + 16)
        # A step may stall only because a border has reached the end of the canopies its prototype was in.
        stalled = error >= before * (1 - tolerance)
        if (stalled and since_placing == 0) or spent > _BUDGET:
            break
        since_placing = 0 if stalled else (since_placing + 1) % _STEPS_PER_PLACING
    return points.assign(Prototypes.at(means), chosen)


def follow(points: Points, means: Floats, chosen: Ints, steady: bool) -> Floats:
    """Moves each prototype that has points to their mean."""
    weights, targets = points.moments(chosen, len(means))
    moves = has_moved(points, means, targets, chosen) if steady else weights > 0
    return np.where(moves[:, None], targets, means)


def has_moved(points: Points, means: Floats, targets: Floats, chosen: Ints) -> Flags:
    """Whether the way from each mean to its target is more than another sample would explain."""
    weights = np.bincount(chosen, points.weights, len(means))
    noise = np.bincount(chosen, (points.weights / weights[chosen]) ** 2, len(means))
    gain = weights * np.square(targets - means).sum(axis=1)
    return gain > (_SLACK + 3 * noise) * points.errors(targets, chosen)
