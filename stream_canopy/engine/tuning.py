"""Tries a range of thresholds on some records, for the `tune` command."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stream_canopy.canopy import thresholds
from stream_canopy.canopy.rule import assign
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import Shape
from stream_canopy.refine.restriction import Lists, occupants, reach
from stream_canopy.spaces.base import Ints, Neighbours

# Close together near 1, because in many dimensions a tenth more makes all the difference.
FACTORS = (0.25, 0.5, 0.7, 0.85, 1, 1.15, 1.4, 2, 4)
_FOLDS = 3
_PROBES = 300
# The thresholds in use are kept unless others score this much better.
_WORTH_CHANGING = 0.01


@dataclass(slots=True)
class Trial:
    t1: float
    t2: float
    current: bool  # whether the settings give these thresholds
    canopies: int
    overlap: float  # canopies for each record
    founding: float  # the share of the last quarter of the records that founded a canopy
    saved: float  # the share of pairs of records that share no canopy, and so are never compared
    # With labels:
    true_clusters: int | None = None  # those of two or more records
    inside: int | None = None  # how many of them lie inside one canopy
    f1: float | None = None  # pairwise, cross-validated
    best: bool = False


def trials(shape: Shape, batch: Batch, labels: Sequence[str | None] | None) -> Iterator[Trial]:
    """One for each of `FACTORS` times the shape's t2, until canopies stop saving anything.

    A record whose label is None counts for the canopies but not for the scores.
    """
    truth = None
    if labels is not None:
        numbers: dict[str | None, int] = {None: -1}
        truth = np.array([numbers.setdefault(label, len(numbers) - 1) for label in labels], np.int64)
    for factor in FACTORS:
        t1, t2 = shape.t1, shape.t2
        if factor != 1:
            t2 = thresholds.rounded(factor * t2)
            t1 = thresholds.loose_for(shape.space, batch.values, t2)
        tried = Shape(shape.settings, shape.state, t1, t2)
        trial = _survey(tried, batch, truth, current=factor == 1)
        if factor > 1 and trial.saved < 0.1:
            return
        if truth is not None:
            trial.f1 = _cross_validate(tried, batch, truth)
        yield trial


def mark_best(tried: Sequence[Trial]) -> Trial:
    """With labels, the best score. Without, the current thresholds: nothing else is known to be better."""
    best = max(tried, key=lambda trial: (trial.f1 or 0) + _WORTH_CHANGING * trial.current)
    best.best = True
    return best


def _survey(shape: Shape, batch: Batch, truth: Ints | None, current: bool) -> Trial:
    owners = (
        np.unique(batch.groups, return_inverse=True)[1] if batch.groups else np.zeros(len(batch), np.int64)
    )
    groups = Lists.of(owners, np.arange(len(batch)), 0)
    canopies = joins = late_founders = true_clusters = inside = 0
    pairs = compared = 0.0
    late = 3 * len(batch) // 4
    for rows in np.split(groups.items, groups.starts[1:-1]):
        index, values = shape.space.index(), batch.values[rows]
        founders = assign(shape.space, index, values, shape.t2, shape.t2).founders
        joined = index.search(values, shape.t1)
        canopies, joins = canopies + len(founders), joins + len(joined.slots)
        late_founders += int((rows[founders] >= late).sum())
        pairs += len(rows) * (len(rows) - 1)
        compared += len(rows) * _mates(joined)
        if truth is not None:
            several, whole = _containment(joined, truth[rows])
            true_clusters, inside = true_clusters + several, inside + whole
    saved = 1 - compared / pairs if pairs else 0.0
    trial = Trial(
        shape.t1, shape.t2, current, canopies, joins / len(batch), late_founders / (len(batch) - late), saved
    )
    if truth is not None:
        trial.true_clusters, trial.inside = true_clusters, inside
    return trial


def _mates(joined: Neighbours) -> float:
    """How many other records one shares a canopy with, on average over some of them."""
    probes = np.random.default_rng(0).permutation(len(joined.starts) - 1)[:_PROBES]
    mates = reach(*Lists(joined.starts, joined.slots).take(probes), occupants(joined))
    return len(mates.items) / len(probes) - 1


def _containment(joined: Neighbours, truth: Ints) -> tuple[int, int]:
    """How many labels have several records, and how many of those have them all in some one canopy."""
    sizes = np.bincount(truth[truth >= 0])
    labels = truth[Lists(joined.starts, joined.slots).rows()]
    keys, counts = np.unique((labels << 32 | joined.slots)[labels >= 0], return_counts=True)
    whole = (counts == sizes[keys >> 32]) & (counts > 1)
    return int((sizes > 1).sum()), len(np.unique(keys[whole] >> 32))


def _cross_validate(shape: Shape, batch: Batch, truth: Ints) -> float:
    """F1 over the pairs of a held-out record, matched to the model, and a record that the model learnt."""
    folds = np.random.default_rng(0).permutation(len(batch)) % _FOLDS
    right = found = wanted = 0
    for fold in range(min(_FOLDS, len(batch)) if len(batch) > 1 else 0):
        order, learnt = np.argsort(folds == fold, kind="stable"), int((folds != fold).sum())
        training, held = batch.take(order[:learnt]), batch.take(order[learnt:])
        local = LocalModel(shape)
        local.learn(training)
        local.refine()
        names = local.model.clusters_of(training)
        names += [match.cluster for match in local.model.match(held.values, held.groups)]
        numbers = {name: number for number, name in enumerate(local.clusters())}
        labels, clusters = truth[order], np.array([numbers.get(name or "", -1) for name in names])
        clusters[labels < 0] = -1
        right += _pairs(np.where(clusters < 0, -1, labels << 32 | clusters), learnt)
        found += _pairs(clusters, learnt)
        wanted += _pairs(labels, learnt)
    return 2 * right / max(1, found + wanted)


def _pairs(keys: Ints, split: int) -> int:
    """The pairs of equal keys, -1 aside, with one on each side of `split`."""
    distinct, numbers = np.unique(keys, return_inverse=True)
    before, after = (np.bincount(side, minlength=len(distinct)) for side in np.split(numbers, [split]))
    return int((before * after)[distinct >= 0].sum())
