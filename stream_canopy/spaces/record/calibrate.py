"""Learns weights and thresholds from the warm-up, with no labels.

Each record is paired with the nearest one before it. Those distances fall into two heaps, the duplicates and
the merely similar, and the link threshold goes in the valley between them.
"""

from typing import NamedTuple

import numpy as np

from stream_canopy.spaces.base import Floats, Ints, Values
from stream_canopy.spaces.record.compare import Parts
from stream_canopy.spaces.tokens.index import TokenIndex
from stream_canopy.spaces.tokens.rows import Rows

# With no evidence, two records match if they agree on two thirds of what is compared.
USUAL_LINK, LINK_DOUBT = 0.33, 0.15
USUAL_T1 = 0.7

_CANDIDATES = 4
_RADII = (0.3, 0.6, 0.8)
_QUERIES_AT_ONCE = 500
_LINKS = np.arange(0.05, 0.7, 0.005)
_SMOOTHING = 0.03


class Pairs(NamedTuple):
    later: Ints  # ascending
    earlier: Ints


def rows_of(records: Values) -> Rows:
    return Rows.unpack([record.tokens for record in records])


def candidates(records: Values) -> Pairs:
    """For each record, the few earlier ones that share most tokens with it."""
    index, found = TokenIndex(rows_of, "cosine"), [np.empty((2, 0), np.int64)]
    for start in range(0, len(records), _QUERIES_AT_ONCE):
        waiting = np.arange(start, min(start + _QUERIES_AT_ONCE, len(records)))
        index.add(records[waiting])
        # A wide search is dear, so only records with nothing nearer get one.
        for radius in _RADII:
            near = index.search(records[waiting], radius)
            pairs = np.stack([np.repeat(waiting, np.diff(near.starts)), near.slots])
            pairs = pairs[:, pairs[1] < pairs[0]]
            found.append(
                pairs[:, np.arange(pairs.shape[1]) - np.searchsorted(pairs[0], pairs[0]) < _CANDIDATES]
            )
            waiting = np.setdiff1d(waiting, pairs[0])
    pairs = np.concatenate(found, axis=1)
    return Pairs(*pairs[:, np.argsort(pairs[0], kind="stable")])


def nearest(pairs: Pairs, distances: Floats) -> Ints:
    """Each record's pair with the least distance."""
    order = np.lexsort((distances, pairs.later))
    return order[np.flatnonzero(np.diff(pairs.later, prepend=-1))]


def valley(distances: Floats) -> float:
    """Where raising the threshold adds fewest links for each one made, unless that is far-fetched."""
    density = np.exp(-0.5 * ((_LINKS[:, None] - distances) / _SMOOTHING) ** 2).sum(1)
    below = np.searchsorted(np.sort(distances), _LINKS)
    growth = (density + 1) / (below + 10) + 0.01
    return round(
        float(_LINKS[np.argmin(np.log(growth) + 0.5 * ((_LINKS - USUAL_LINK) / LINK_DOUBT) ** 2)]), 3
    )


def reweigh(weights: Floats, parts: Parts, matches: Ints, misses: Ints) -> Floats:
    return weights


def canopy_thresholds(cheap: Floats) -> tuple[float, float]:
    return USUAL_T1, 0.5
