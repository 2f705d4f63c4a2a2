"""Runs the rule again with other thresholds, on the sample that append mode keeps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_canopy.engine import sampling
from stream_canopy.engine.change import STATS, Founded, Ledger, Plan, Stats, sizes_by_group
from stream_canopy.engine.model import Model
from stream_canopy.engine.outcomes import Outcomes
from stream_canopy.refine.clusters import ClusterEvent, Sample, is_live
from stream_canopy.refine.entry import refine_sample
from stream_canopy.spaces.base import Ints


class Kept(NamedTuple):
    """A group's whole sample. Its weights are whole numbers that add up to the group's count."""

    sample: Sample
    stats: Stats  # of each record's canopy


class Rebuilt(NamedTuple):
    founded: Founded
    stats: Stats  # of each new canopy
    reservoirs: list[Ints]  # the rows of the sample that each one keeps
    firsts: list[Ints]  # and those that are its firsts


def read_kept(model: Model, group: str, ledger: Ledger) -> Kept:
    canopies = list(model.groups[group].slot_of)
    stats = ledger.stats(canopies)
    owners, sample = sampling.read_held(model.shape, ledger, canopies, stats["held"].astype(np.int64))
    share, spare = np.divmod(*sampling.unclaimed(stats["count"], owners, sample.weights))
    rank = np.searchsorted(owners, owners, "right") - 1 - np.arange(len(owners))  # the firsts come last
    sample.weights = np.where(sample.weights > 0, sample.weights, share + (rank < spare))
    return Kept(sample, stats[owners])


def replay(new: Model, group: str, kept: Kept) -> Rebuilt:
    """Each sampled record brings the count, and the times, of those that it stands for."""
    sample, old, first_born = kept.sample, kept.stats, new.next_born
    placed = new.place(sample.values, [group] * len(sample.ids))
    joined, size = placed.joined.slots - first_born, len(placed.founders)
    nearest = joined[placed.joined.starts[:-1]]
    joiner = np.repeat(np.arange(len(nearest)), np.diff(placed.joined.starts))
    fading = sampling.fading(old["at"].max() - old["at"], new.settings.refine.half_life)

    stats = np.zeros(size, STATS)
    stats["count"] = np.bincount(nearest, sample.weights, size)
    stats["members"] = np.bincount(joined, sample.weights[joiner], size)
    stats["weight"] = np.bincount(nearest, sample.weights * fading * old["weight"] / old["count"], size)
    stats["first"], stats["last"], stats["at"] = np.inf, -np.inf, old["at"].max()
    np.minimum.at(stats["first"], joined, old["first"][joiner])
    np.maximum.at(stats["last"], joined, old["last"][joiner])

    # Sorting by these keys draws in proportion to the weights.
    keys = np.random.default_rng(0).exponential(size=len(nearest)) / np.maximum(sample.weights, 1e-9)
    drawn = np.split(np.lexsort((keys, nearest)), np.cumsum(np.bincount(nearest))[:-1])
    reservoirs = [rows[: sampling.places(new.shape, len(new))] for rows in drawn]
    stats["held"] = list(map(len, reservoirs))
    firsts = new.space.firsts(sample.values, placed.founded.canopies, nearest, {})
    by_canopy = firsts[np.argsort(nearest[firsts], kind="stable")]
    ends = np.cumsum(np.bincount(nearest[firsts], minlength=size))[:-1]
    kept_firsts = [rows[-sampling.FIRST_PLACES :] for rows in np.split(by_canopy, ends)]
    return Rebuilt(placed.founded, stats, reservoirs, kept_firsts)


def carry_over(
    old: Model, new: Model, stored: Ledger, waiting: list[ClusterEvent], drafted: Ledger, now: float
) -> Iterator[Plan]:
    """Refines the new model, passing each id to the cluster that has most of its records.

    The old model's clusters are those `stored`, after the `waiting` events.
    """
    latest = {event["cluster"]: event for event in waiting}
    before = sizes_by_group({cluster: event for cluster, event in latest.items() if is_live(event)})
    for group, own in stored.sizes().items():
        before.setdefault(group, {}).update((c, size) for c, size in own.items() if c not in latest)

    def read(ids: Sequence[str]) -> dict[str, ClusterEvent]:
        return dict(stored.clusters(ids)) | {cluster: latest[cluster] for cluster in ids if cluster in latest}

    outcomes = Outcomes()
    for group in sorted(new.groups.keys() | before.keys()):
        centers = new.centers_of(group)
        sample = sampling.read_sample(new.shape, drafted, list(centers.slot_of), now)[1]
        previous = old.locate(sample.values, [group] * len(sample.ids))[1]
        outcomes.add(group, refine_sample(centers, sample, None, new.settings, previous))
    return outcomes.plans(new, before, read)
