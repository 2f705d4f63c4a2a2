"""One refinement, from a sample and the previous clusters to the new clusters and their events."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np

from stream_canopy.canopy.centers import Centers, NewIds
from stream_canopy.config import Settings
from stream_canopy.refine import agglomerative, exemplars, prototypes
from stream_canopy.refine.clusters import ClusterEvent, Labeller, Partition, Sample
from stream_canopy.refine.events import Published, compare, summarise, whole_sizes
from stream_canopy.refine.identity import Succession, succeed
from stream_canopy.refine.memberships import memberships
from stream_canopy.refine.pairs import take_rows
from stream_canopy.spaces.base import Ints, Neighbours


class _Packed(msgspec.Struct):
    type: str


def unpack_labeller(packed: bytes) -> Labeller:
    readers = {"exemplars": exemplars.unpack, "prototypes": prototypes.unpack}
    return readers[msgspec.msgpack.decode(packed, type=_Packed).type](packed)


class Labelled(NamedTuple):
    """The records of a sample that count, each with its nearest canopy, its part and its earlier cluster."""

    sample: Sample
    homes: Ints  # `born` numbers
    labels: Ints
    previous: Sequence[str | None]


def refine_sample(
    centers: Centers,
    sample: Sample,
    labeller: Labeller | None,
    settings: Settings,
    previous: Sequence[str | None] | None = None,
) -> tuple[Labelled, Partition] | None:
    """Runs the method on one group. `labeller` is that of the last refinement.

    Where the canopies were replaced since, `previous` names each record's cluster instead. Records that lie
    in no canopy or weigh nothing are left out, and if that is all of them there is no result.
    """
    if not sample.ids:
        return None
    joined, notes = memberships(centers, sample.values)
    rows = np.flatnonzero((np.diff(joined.starts) > 0) & (sample.weights > 0))
    if not len(rows):
        return None
    if len(rows) < len(sample.ids):
        sample = Sample([sample.ids[row] for row in rows], sample.values[rows], sample.weights[rows])
        joined, previous = take_rows(joined, rows), previous and [previous[row] for row in rows.tolist()]
    if previous is None:
        previous = labeller.label(centers, sample.values, joined) if labeller else [None] * len(rows)
    parts = partition(centers, sample, joined, labeller, settings)
    parts.report.notes += notes
    return Labelled(sample, centers.born[joined.slots[joined.starts[:-1]]], parts.labels, previous), parts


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
    published: Published,
    new_ids: NewIds,
    groups: Ints | None = None,
) -> tuple[Succession, Iterator[list[ClusterEvent]]]:
    """The parts' ids, and the events in runs. `homes` is each record's nearest canopy, `groups` by part."""
    succession = succeed(labels, sample.weights, previous, published.sizes, new_ids)
    before = np.fromiter(map(published.sizes.get, succession.ids, repeat(-1)), np.int64)
    sizes = whole_sizes(np.bincount(labels, sample.weights).astype(np.float64), before, groups)
    return succession, compare(published, succession, summarise(centers, sample, homes, labels, sizes))
