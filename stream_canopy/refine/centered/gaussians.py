"""EM for a mixture of Gaussians under the canopy restriction."""

import numpy as np

from stream_canopy.refine.centered.geometry import ANY_ORDER, Prototypes, cheapest, renumber
from stream_canopy.refine.centered.points import STEPS_PER_PLACING, Fit, Points
from stream_canopy.refine.restriction import Lists, reach
from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.compiled import kernel

_BUDGET = 5e9
# Past this many dimensions a covariance is diagonal: a cluster's sample is too small for a full one.
_MOST_FULL = 16
_LEAST_VARIANCE = 1e-290  # a share of anything less could round to zero
_MOST_STAND_INS = 20_000_000


def responsibilities(candidates: Lists, costs: Floats) -> tuple[Floats, Floats]:
    """Each candidate's share of its row, and each row's log density. No row may be without a candidate."""
    firsts, lengths = candidates.starts[:-1], candidates.lengths()
    costs = np.minimum(costs, np.finfo(np.float64).max)
    least = np.minimum.reduceat(costs, firsts)
    shares = np.exp((np.repeat(least, lengths) - costs) / 2)
    totals = np.add.reduceat(shares, firsts)
    return shares / np.repeat(totals, lengths), np.log(totals) - least / 2


def soft_means(points: Points, mixture: Prototypes, candidates: Lists, costs: Floats) -> Floats:
    """Where one step would put each Gaussian. A point may be without a candidate."""
    lengths = candidates.lengths()
    masses = responsibilities(candidates.take(np.flatnonzero(lengths)), costs)[0]
    masses *= np.repeat(points.weights, lengths)
    return _weigh(points.rows, candidates, masses, mixture.means.astype(np.float64))[2]


def log_density(points: Points, fit: Fit) -> float:
    """A record's, on average."""
    candidates = points.candidates(fit.placed)
    densities = responsibilities(candidates, points.costs(fit.prototypes, candidates))[1]
    return float(np.average(densities, weights=points.weights))


def expect_maximise(
    points: Points, labels: Ints, outside: bool, steps: int = 30, tolerance: float = 1e-3, prior: float = 1.0
) -> Fit:
    """One Gaussian for each label, improved until a record's mean log density gains less than `tolerance`.

    Each covariance counts `prior` made-up points with the spread that the clusters have on average, so that
    a few repeats cannot make an infinitely thin one. With `outside`, see `_stand_ins`.
    """
    chosen = renumber(labels)
    count, total = int(chosen.max()) + 1, points.weights.sum()
    shares = points.weights / total
    gaps = points.rows - points.moments(chosen).means[chosen]
    spread = np.einsum("i,ij,ij->j", shares, gaps, gaps)
    spread += max(1e-6 * (spread.mean() or points.centers.t2**2), _LEAST_VARIANCE)
    sizes = np.bincount(chosen)[:, None]
    keep, added = sizes / (sizes + prior), spread * prior / (sizes + prior)
    mixture = _maximise(
        points.rows, Lists.singles(chosen), shares, keep, added, np.zeros((count, points.width))
    )
    if outside and count * len(points.centers) > _MOST_STAND_INS:
        points.report.notes.append(
            "refine.outside was left out: there are too many canopies and clusters for it"
        )
        outside = False
    rows = points.rows
    if outside:
        slots, homes = np.unique(points.homes, return_inverse=True)
        rows = np.concatenate([rows, points.centers.space.coordinates(points.centers.index.values(slots))])
    density, spent = -np.inf, 0
    for step in range(steps):
        if step % STEPS_PER_PLACING == 0:
            candidates = points.candidates(points.place(mixture.means, chosen))
        costs = points.costs(mixture, candidates)
        chosen = cheapest(candidates, costs)[0]
        masses, densities = responsibilities(candidates, costs)
        pairs, masses = candidates, masses * np.repeat(shares, candidates.lengths())
        if outside:
            pairs, masses = _stand_ins(points, rows[len(points) :], homes, mixture, candidates, masses)
        mixture = _maximise(rows, pairs, masses, keep, added, mixture.means)
        before, density = density, shares @ densities
        spent += len(masses) * (2 * mixture.factors[0].size + 64)
        if abs(density - before) < tolerance or spent > _BUDGET:
            break
    return points.assign(mixture, chosen)


def _stand_ins(
    points: Points, centers: Floats, homes: Ints, mixture: Prototypes, candidates: Lists, masses: Floats
) -> tuple[Lists, Floats]:
    """Adds each canopy's center, with the weight of its points, for the Gaussians that those cannot see."""
    count = len(mixture.means)
    every = Lists(np.arange(len(centers) + 1) * count, np.tile(np.arange(count), len(centers)))
    shares = responsibilities(every, mixture.costs(centers, every))[0].reshape(-1, count)
    points.count(shares.size, 0)
    seen = reach(*Lists.of(homes, np.arange(len(points)), 0), candidates)
    shares[seen.rows(), seen.items] = 0
    shares *= np.bincount(homes, points.weights / points.weights.sum())[:, None]
    starts = np.append(candidates.starts, every.starts[1:] + len(masses))
    return Lists(starts, np.append(candidates.items, every.items)), np.append(masses, shares)


def _maximise(
    rows: Floats, pairs: Lists, masses: Floats, keep: Floats, added: Floats, around: Floats
) -> Prototypes:
    """The Gaussians that fit these masses best. A covariance is scaled by `keep`, then gains `added`."""
    count, width = around.shape
    weights, shares, means = _weigh(rows, pairs, masses, around)
    scatter = np.zeros((count, width if width <= _MOST_FULL else 1, width))
    _gather(rows, *pairs, shares, means, np.zeros_like(means), scatter)
    scatter *= keep[:, :, None]
    if scatter.shape[1] == 1:
        factors = (scatter + added[:, None]) ** -0.5
        scales = factors[:, 0]
    else:
        diagonal = np.arange(width)
        # The small factor keeps a flat cluster's covariance positive through rounding.
        scatter[:, diagonal, diagonal] = scatter[:, diagonal, diagonal] * (1 + 1e-12) + added
        factors = np.linalg.inv(np.linalg.cholesky(scatter))
        scales = factors[:, diagonal, diagonal]
    offsets = width * np.log(2 * np.pi) - 2 * np.log(scales).sum(axis=1) - 2 * np.log(weights / weights.sum())
    return Prototypes(means, np.arange(count), np.ascontiguousarray(factors), offsets)


def _weigh(rows: Floats, pairs: Lists, masses: Floats, around: Floats) -> tuple[Floats, Floats, Floats]:
    """Each Gaussian's weight, each pair's share of that, and the means."""
    count, width = around.shape
    weights = np.maximum(np.bincount(pairs.items, masses, count), 1e-300)
    shares, shifts = masses / weights[pairs.items], np.zeros_like(around)
    _gather(rows, *pairs, shares, around, shifts, np.empty((count, 0, width)))
    return weights, shares, around + shifts


@kernel(fastmath=ANY_ORDER)
def _gather(
    rows: Floats, starts: Ints, items: Ints, shares: Floats, means: Floats, shifts: Floats, scatter: Floats
) -> None:
    """Adds up the gaps from `means` in `shifts`, and their products in as many lines as `scatter` has."""
    lines, width = scatter.shape[1], rows.shape[1]
    gaps = np.empty(width)
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            item, share = items[at], shares[at]
            if share < 1e-18:
                continue
            for column in range(width):
                gaps[column] = rows[row, column] - means[item, column]
                shifts[item, column] += share * gaps[column]
            for line in range(lines):
                for column in range(width):
                    scatter[item, line, column] += share * gaps[column if lines == 1 else line] * gaps[column]
