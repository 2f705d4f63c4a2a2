"""The center-based methods, k-means and EM: from a sample to its parts and their labeller."""

import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.config import Settings
from stream_canopy.config.schema import RefineSettings
from stream_canopy.refine.centered.gaussians import expect_maximise, log_density
from stream_canopy.refine.centered.geometry import heaviest, renumber
from stream_canopy.refine.centered.labeller import PrototypeLabeller, unpack
from stream_canopy.refine.centered.lloyd import lloyd
from stream_canopy.refine.centered.modes import find_modes
from stream_canopy.refine.centered.outline import outline
from stream_canopy.refine.centered.points import Fit, Points
from stream_canopy.refine.centered.resize import resize
from stream_canopy.refine.centered.restraint import restrain
from stream_canopy.refine.centered.standing import Earlier, Memory, recall, remember
from stream_canopy.refine.clusters import Labeller, Partition, Sample
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Floats, Ints, Neighbours

__all__ = ["partition", "unpack"]

# A fresh start replaces the standing prototypes only if its squared error is below this share of theirs.
_WORTH_CHANGING = 0.98
# For Gaussians, only if a record's log density gains this much for each dimension. Their fits vary far more.
_LIKELIER = 0.05


def partition(
    centers: Centers, sample: Sample, joined: Neighbours, previous: Labeller | None, settings: Settings
) -> Partition:
    """Every record of the sample must lie in a canopy."""
    refine = settings.refine
    points = Points(centers, sample, joined, thin=refine.clusters == "auto")
    goal, earlier = f"{refine.method} {refine.clusters} {refine.outside}", None
    if isinstance(previous, PrototypeLabeller) and previous.memory.goal == goal:
        placed = previous.candidates(centers, Lists.singles(np.arange(len(centers.ids))))
        earlier = recall(points, previous.prototypes, placed, previous.memory)

    if refine.clusters == "auto":
        fit, memory = _fit_modes(points, earlier, refine, goal)
    else:
        count = len(np.unique(points.homes)) if refine.clusters == "canopies" else refine.clusters
        fit, memory = _fit_count(points, count, earlier, afresh=refine.clusters != "canopies"), Memory(goal)
        if refine.method == "em":
            fit, memory = _fit_mixture(points, fit.chosen, earlier, refine.outside, goal)

    labels = renumber(fit.labels)[points.stand_ins]
    if isinstance(refine.clusters, int) and (found := labels.max() + 1) != refine.clusters:
        points.report.notes.append(
            f"refine.clusters is {refine.clusters}, but the sampled records allow {found} clusters"
        )
    return Partition(labels, lambda ids: _labeller(centers, fit, ids, memory), points.report)


def _fit_modes(
    points: Points, earlier: Earlier | None, refine: RefineSettings, goal: str
) -> tuple[Fit, Memory]:
    modes = find_modes(points, earlier)
    if refine.method == "em":
        fit = expect_maximise(points, modes.labels, refine.outside)
    else:
        fit = outline(points, modes, earlier)
    if earlier is None or modes.afresh:
        return fit, remember(points, fit, goal)
    fit, rested = restrain(points, modes.labels, fit, earlier)
    return fit, remember(points, fit, goal, earlier, rested, modes.postponed)


def _fit_count(points: Points, count: int, earlier: Earlier | None, afresh: bool) -> Fit:
    """k-means from one prototype for each canopy, merged or split to `count`; or from the standing ones."""
    standing = None
    if earlier:
        means = earlier.prototypes.means
        # Records that no prototype reaches start a part for each of their canopies.
        parts = np.where(earlier.chosen >= 0, earlier.chosen, len(means) + points.homes)
        standing = _meet(points, parts, count, means)
        if not afresh:
            return standing
    fresh = _meet(points, points.homes, count, None)
    if standing and _error(points, fresh) >= _WORTH_CHANGING * _error(points, standing):
        return standing
    return fresh


def _meet(points: Points, parts: Ints, count: int, standing: Floats | None) -> Fit:
    """Resizes the parts and takes Lloyd steps, again if those leave a prototype empty.

    A part that stays much as it was starts from its `standing` prototype, if it has one.
    """
    for _ in range(4):
        labels = resize(points, parts, count)
        weights, starts = points.moments(labels)
        if standing is not None:
            source = heaviest(labels, parts, points.weights)
            shared = np.bincount(labels, points.weights * (parts == source[labels]))
            larger = np.maximum(weights, np.bincount(parts, points.weights)[source])
            same = (source < len(standing)) & (shared >= 0.9 * larger)
            starts[same] = standing[source[same]]
        # The last steps gain little, unless a few large clusters are leaving a poor arrangement.
        tolerance = float(np.clip(count * 1e-5, 1e-4, 2e-3))
        fit = lloyd(points, starts, labels, tolerance=tolerance, steady=standing is not None)
        if len(np.unique(fit.chosen)) == len(starts):
            break
        parts, standing = fit.chosen, None if standing is None else fit.prototypes.means
    return fit


def _error(points: Points, fit: Fit) -> float:
    return float(points.errors(fit.prototypes.means, fit.chosen).sum())


def _fit_mixture(
    points: Points, parts: Ints, earlier: Earlier | None, outside: bool, goal: str
) -> tuple[Fit, Memory]:
    """A Gaussian for each part; or the standing ones carried on, if they are as many and about as likely."""
    fresh = expect_maximise(points, parts, outside)
    if len(np.unique(fresh.chosen)) < len(fresh.prototypes.means):
        # A Gaussian was overshadowed by another. Before any step, each still holds its own part.
        fresh = expect_maximise(points, parts, outside, steps=0)
    if earlier:
        heirs = heaviest(fresh.chosen, earlier.chosen + 1, points.weights) - 1
        parts = np.where(earlier.chosen >= 0, earlier.chosen, heirs[fresh.chosen])
        if parts.min() >= 0:
            fit, rested = restrain(points, parts, expect_maximise(points, parts, outside), earlier)
            gain = log_density(points, fresh) - log_density(points, fit)
            if len(np.unique(fit.chosen)) == len(np.unique(fresh.chosen)) and gain < _LIKELIER * points.width:
                return fit, remember(points, fit, goal, earlier, rested)
    return fresh, remember(points, fresh, goal)


def _labeller(centers: Centers, fit: Fit, ids: list[str], memory: Memory) -> PrototypeLabeller:
    """Leaves out the prototypes that no record chose, and the canopies that have no prototype."""
    used = np.bincount(fit.chosen, minlength=len(fit.prototypes.means)) > 0
    prototypes = fit.prototypes._replace(means=_narrowed(fit.prototypes.means, centers.t2)).where(used)
    prototypes = prototypes._replace(clusters=renumber(prototypes.clusters))
    kept = used[fit.placed.items]
    slots, rows = np.unique(fit.placed.rows()[kept], return_inverse=True)
    placed = Lists.of(rows, (np.cumsum(used) - 1)[fit.placed.items[kept]], len(slots))
    return PrototypeLabeller(prototypes, ids, [centers.ids[slot] for slot in slots.tolist()], placed, memory)


def _narrowed(means: Floats, t2: float) -> Floats:
    """Many means are stored and held as float32, if that rounding is far below the canopies' scale."""
    if means.size > 100_000 and t2 > 1e-30 and max(means.max(), -means.min()) < min(1e3 * t2, 1e30):
        return means.astype(np.float32)
    return means
