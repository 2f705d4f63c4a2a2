"""Runs the refinement's method on kept records."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_canopy.engine import sampling
from stream_canopy.engine.groups import runs
from stream_canopy.engine.kept.base import HeldModel
from stream_canopy.engine.kept.records import Record
from stream_canopy.engine.kept.settled import Settled
from stream_canopy.refine.agglomerative import stopping_distance
from stream_canopy.refine.clusters import Labeller, Partition, Report, Sample
from stream_canopy.refine.entry import partition
from stream_canopy.refine.pairs import ranks, take_rows
from stream_canopy.spaces.base import Ints, Values
from stream_canopy.spaces.neighbours import stack

_JUDGED = 10_000  # records that an automatic threshold is chosen from
_SEARCHED_AT_ONCE = 20_000
_TOGETHER = 5_000  # records of small groups; so few never have more pairs than merging can hold


class Parted(NamedTuple):
    """Records of one or more groups, and the parts that they fall into."""

    records: list[Record]
    values: Values
    labels: Ints
    labellers: Callable[[list[str]], dict[str, Labeller]]  # takes the id of each part
    report: Report


def part(model: HeldModel, settled: Settled, regions: dict[str, list[Record]]) -> Iterator[Parted]:
    """Small groups go together, since the fixed cost of each step is far more than a few records'."""
    for run in runs({group: len(regions[group]) for group in sorted(regions)}, _TOGETHER):
        unpacked = model.values_of(list(chain.from_iterable(map(regions.__getitem__, run))))
        values = dict(zip(run, np.split(unpacked, np.cumsum([len(regions[g]) for g in run])), strict=False))
        if model.reach is None:
            yield _fit_each(model, regions, values)
            continue
        by_threshold = defaultdict(list)
        for group, own in values.items():
            # A threshold that follows the data must not be judged from only the records that changed.
            judged = settled.mixed_with(regions[group], own, _JUDGED)
            by_threshold[stopping_distance(model.space, model.settings, judged)].append(group)
        for threshold, groups in by_threshold.items():
            records = list(chain.from_iterable(map(regions.__getitem__, groups)))
            yield _merge(model, records, np.concatenate([values[group] for group in groups]), threshold)


def _merge(model: HeldModel, records: list[Record], values: Values, threshold: float | None) -> Parted:
    """Records of different groups share no canopy, so they never meet."""
    pieces = (slice(start, start + _SEARCHED_AT_ONCE) for start in range(0, len(values), _SEARCHED_AT_ONCE))
    joined = stack([model.search(values[rows], [own.group for own in records[rows]]) for rows in pieces])
    canopies, slots = model.as_slots(joined.slots)
    settings = replace(model.settings, refine=replace(model.settings.refine, threshold=threshold))
    parts = partition(canopies, as_sample(records, values), joined._replace(slots=slots), None, settings)
    return Parted(records, values, parts.labels, lambda ids: {}, parts.report)


def _fit_each(model: HeldModel, regions: dict[str, list[Record]], values: dict[str, Values]) -> Parted:
    fits = {group: _fit(model, group, as_sample(regions[group], own)) for group, own in values.items()}
    firsts, report = np.cumsum([0, *(fit.labels.max() + 1 for fit in fits.values())]).tolist(), Report()
    for fit in fits.values():
        report.add(fit.report)

    def labellers(ids: list[str]) -> dict[str, Labeller]:
        spans = zip(fits.items(), firsts, firsts[1:], strict=False)
        return {group: fit.labeller(ids[first:end]) for (group, fit), first, end in spans}

    labels = np.concatenate([fit.labels + first for fit, first in zip(fits.values(), firsts, strict=False)])
    records = list(chain.from_iterable(map(regions.__getitem__, values)))
    return Parted(records, np.concatenate(list(values.values())), labels, labellers, report)


def _fit(model: HeldModel, group: str, everything: Sample) -> Partition:
    """Past the budget the method sees only some of each canopy, and its labeller places the rest."""
    centers = model.groups[group]
    joined = centers.search(everything.values)
    homes = joined.slots[joined.starts[:-1]]
    counts = np.bincount(homes)
    level = sampling.water_level(counts, sampling.budget(model.shape))
    # Evenly spaced through each canopy's records, in case they drift.
    places = ranks(homes, np.argsort(homes, kind="stable"))
    chosen = places * level % counts[homes] < level
    weights = np.where(chosen, np.maximum(counts / level, 1)[homes], 1)
    if not chosen.all():
        chosen[model.space.firsts(everything.values, centers.ids, homes, {})] = True
    rows, rest = np.flatnonzero(chosen), np.flatnonzero(~chosen)
    sample = Sample([everything.ids[row] for row in rows.tolist()], everything.values[rows], weights[rows])
    parts = partition(centers, sample, take_rows(joined, rows), model.labellers.get(group), model.settings)
    labels = np.empty(len(homes), np.int64)
    labels[rows] = parts.labels
    if len(rest):
        numbering = parts.labeller(list(map(str, range(parts.labels.max() + 1))))
        labels[rest] = np.array(numbering.label(centers, everything.values[rest], take_rows(joined, rest)))
    return Partition(labels, parts.labeller, parts.report)


def as_sample(records: list[Record], values: Values) -> Sample:
    return Sample([record.id for record in records], values, np.ones(len(records)))
