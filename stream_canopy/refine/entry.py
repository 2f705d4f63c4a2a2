"""One refinement, from a sample and the previous clusters to the new clusters and their events."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from stream_canopy.canopy.centers import Centers, NewIds
from stream_canopy.config import Settings
from stream_canopy.refine import agglomerative, exemplars, prototypes
from stream_canopy.refine.clusters import ClusterEvent, Labeller, Partition, Refinement, Report, Sample
from stream_canopy.refine.events import compare, summarise, whole_sizes
from stream_canopy.refine.identity import Succession, succeed
from stream_canopy.refine.memberships import memberships
from stream_canopy.refine.pairs import take_rows
from stream_canopy.spaces.base import Ints, Neighbours


class _Packed(msgspec.Struct):
    type: str


def unpack_labeller(packed: bytes) -> Labeller:
    readers = {"exemplars": exemplars.unpack, "prototypes": prototypes.unpack}
    return readers[msgspec.msgpack.decode(packed, type=_Packed).type](packed)


def refine_sample(
    centers: Centers,
    sample: Sample,
    clusters: Mapping[str, ClusterEvent],
    labeller: Labeller | None,
    settings: Settings,
    new_ids: NewIds,
    previous: Sequence[str | None] | None = None,
) -> Refinement:
    """Refines one group. `clusters` and `labeller` are those of the last refinement.

    Ids pass on by the cluster that `labeller` gives each record. Where the canopies were replaced since,
    `previous` names those clusters instead. Records that lie in no canopy or weigh nothing are left out.
    """
    if not sample.ids:
        return retire(clusters)
    joined, notes = memberships(centers, sample.values)
    rows = np.flatnonzero((np.diff(joined.starts) > 0) & (sample.weights > 0))
    if not len(rows):
        return retire(clusters)
    if len(rows) < len(sample.ids):
        sample = Sample([sample.ids[row] for row in rows], sample.values[rows], sample.weights[rows])
        joined, previous = take_rows(joined, rows), previous and [previous[row] for row in rows.tolist()]
    if previous is None:
        previous = labeller.label(centers, sample.values, joined) if labeller else [None] * len(rows)
    parts = partition(centers, sample, joined, labeller, settings)
    parts.report.notes += notes
    homes = joined.slots[joined.starts[:-1]]
    succession, live, events = announce(centers, sample, homes, parts.labels, previous, clusters, new_ids)
    return Refinement(live, events, succession.merged, parts.labeller(succession.ids), parts.report)


def partition(
    centers: Centers, sample: Sample, joined: Neighbours, previous: Labeller | None, settings: Settings
) -> Partition:
    if settings.refine.method == "agglomerative":
        return agglomerative.partition(centers, sample, joined, settings)
    return prototypes.partition(centers, sample, joined, previous, settings)


def announce(
    centers: Centers,
    sample: Sample,
    homes: Ints,
    labels: Ints,
    previous: Sequence[str | None],
    clusters: Mapping[str, ClusterEvent],
    new_ids: NewIds,
) -> tuple[Succession, dict[str, ClusterEvent], list[ClusterEvent]]:
    """The parts' ids, their latest events, and the new events. `homes` is each record's nearest canopy."""
    succession = succeed(labels, sample.weights, previous, clusters, new_ids)
    before = np.array([clusters[name]["size"] if name in clusters else -1 for name in succession.ids])
    sizes = whole_sizes(np.bincount(labels, sample.weights).astype(np.float64), before)
    return succession, *compare(clusters, succession, summarise(centers, sample, homes, labels, sizes))


def retire(clusters: Mapping[str, ClusterEvent]) -> Refinement:
    events = compare(clusters, Succession([], {}, {}), [])[1]
    return Refinement({}, events, {}, exemplars.ExemplarLabeller(exemplars.Exemplars()), Report())
