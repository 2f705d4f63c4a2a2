"""Which part of a new partition carries on each old cluster."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from stream_canopy.canopy.centers import NewIds
from stream_canopy.spaces.base import Floats, Ints


@dataclass(slots=True)
class Succession:
    ids: list[str]  # by part
    merged: dict[str, str]  # old id that ends -> the id of the part that took most of it
    split: dict[str, str]  # new id -> the old cluster that most of it came from


def succeed(
    labels: Ints, weights: Floats, previous: Sequence[str | None], live: Container[str], new_ids: NewIds
) -> Succession:
    """Names the parts, given each record's part and its previous cluster, which counts only if it is `live`.

    An id passes to a part when each is the other's largest share, so in a merge or a split the largest
    piece keeps it. A tie goes to the piece with the earlier record.
    """
    parts = int(labels.max(initial=-1)) + 1
    old_ids = ["", *(cluster for cluster in dict.fromkeys(previous) if cluster and cluster in live)]
    number_of: dict[str | None, int] = {cluster: number for number, cluster in enumerate(old_ids)}
    olds = np.fromiter(map(number_of.get, previous, repeat(0)), np.int64, len(previous))
    covered = olds > 0
    pieces, firsts, piece_of = np.unique(
        olds[covered] * parts + labels[covered], return_index=True, return_inverse=True
    )
    largest_first = np.lexsort((firsts, -np.bincount(piece_of, weights[covered])))
    old, part = np.divmod(pieces[largest_first], max(parts, 1))
    heirs = _first_of_each(old, part, len(old_ids))
    sources = _first_of_each(part, old, parts)

    inherits = (sources >= 0) & (heirs[sources] == np.arange(parts))
    fresh = iter(new_ids(parts - int(inherits.sum())))
    ids = [
        old_ids[source] if kept else next(fresh)
        for source, kept in zip(sources.tolist(), inherits.tolist(), strict=True)
    ]
    ends = heirs >= 0
    ends[sources[inherits]] = False
    # A part that is mostly records which no cluster covered is new, whatever it took from its neighbours.
    mostly_old = np.bincount(labels, np.where(covered, weights, -weights), parts) > 0
    return Succession(
        ids,
        {old_ids[number]: ids[heirs[number]] for number in np.flatnonzero(ends).tolist()},
        {ids[number]: old_ids[sources[number]] for number in np.flatnonzero(mostly_old & ~inherits).tolist()},
    )


def _first_of_each(keys: Ints, items: Ints, count: int) -> Ints:
    """For each key under `count` its first item, or -1."""
    found = np.full(count, -1)
    found[keys[::-1]] = items[::-1]  # of those assigned to one place, the last stays
    return found
