"""Lloyd's k-means under the canopy restriction."""

import numpy as np

from stream_canopy.refine.centered.geometry import Prototypes, cheapest, squared_gaps
from stream_canopy.refine.centered.points import STEPS_PER_PLACING, Fit, Points
from stream_canopy.spaces.base import Flags, Floats, Ints

_BUDGET = 1e10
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

    That overwrites `means`. In a `steady` run a prototype stays unless its points have clearly moved.
    """
    error, spent, since_placing = np.inf, 0, 0
    for _ in range(steps):
        if since_placing == 0:
            candidates = points.candidates(points.place(means, chosen))
        costs = points.costs(Prototypes.at(means), candidates)
        chosen, least = cheapest(candidates, costs)
        before, error = error, float(points.weights @ least)
        follow(points, means, chosen, steady)
        spent += len(costs) * (points.width + 16)
        # A step may stall only because a border has reached the end of the canopies its prototype was in.
        stalled = error >= before * (1 - tolerance)
        if (stalled and since_placing == 0) or spent > _BUDGET:
            break
        since_placing = 0 if stalled else (since_placing + 1) % STEPS_PER_PLACING
    return points.assign(Prototypes.at(means), chosen)


def follow(points: Points, means: Floats, chosen: Ints, steady: bool, mobile: Flags | bool = True) -> None:
    """Moves each `mobile` prototype that has points to their mean, in place."""
    weights, targets = points.moments(chosen, len(means))
    moves = np.greater(*shifts(points, means, targets, chosen)) if steady else weights > 0
    np.copyto(means, targets, where=(moves & mobile)[:, None])


def shifts(points: Points, means: Floats, targets: Floats, chosen: Ints) -> tuple[Floats, Floats]:
    """The squared error that moving each mean to its target saves, and as much as could be chance."""

    def total(parts: Floats) -> Floats:
        return np.bincount(chosen + 1, parts, len(means) + 1)[1:].astype(np.float64)

    weights = total(points.weights)
    noise = total((points.weights / np.append(weights, 1)[chosen]) ** 2)
    gains = weights * squared_gaps(targets, means, np.arange(len(means)))
    return gains, (_SLACK + 3 * noise) * total(points.weights * points.gaps(targets, chosen))
