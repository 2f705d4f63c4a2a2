"""Learns weights and thresholds from the warm-up, with no labels.

Each record is paired with the nearest one before it. Those distances fall into two heaps, the duplicates and
the merely similar, and the link threshold goes in the valley between them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_canopy.spaces.base import Floats, Ints, Values
from stream_canopy.spaces.record.reader import rows_of
from stream_canopy.spaces.tokens.index import TokenIndex
from stream_canopy.spaces.tokens.rows import Rows

# With no evidence, two records match if they agree on two thirds of what is compared.
USUAL_LINK = 0.33
_STRICT_LINK = 0.25  # for many records that each say little
_EXPECTED_LINKS = (0.29, 0.5)

_CANDIDATES = 4
_RADII = (0.3, 0.6, 0.8)
_QUERIES_AT_ONCE = 500

_LINKS = np.arange(5, 70) / 100
_SMOOTHING, _STEP = 0.045, 0.03
_NEGLIGIBLE = 0.01  # growth in the number of links under which one valley is as good as another
_TAIL = 1.6  # how far the messiest duplicates lie, in multiples of the distance that holds nine in ten

_RIDGE = 0.02
_MOST_TRUST = 0.7  # the pairs were chosen with the old weights, so they never overrule those entirely
_ROOM = 0.2
_MOST_TIGHTENING = 0.12  # with a tighter t1, the clusters start to depend on the order of arrival


class Pairs(NamedTuple):
    later: Ints  # ascending
    earlier: Ints


class Valley(NamedTuple):
    link: float
    height: float  # the lower, the clearer the line between duplicates and the rest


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


def highest_link(words: Rows, records: int) -> float:
    """Past this, what two records agree on is so little that some pair among `records` would by chance."""
    _, token, counts = np.unique(words.tokens, return_inverse=True, return_counts=True)
    # A word seen once is likely rarer than the warm-up can show.
    shares = np.where(counts > 1, counts / words.size, 1 / math.sqrt(words.size * records))
    evidence = float(np.median(words.sums(np.minimum(words.weights, 1) * -np.log2(shares[token]))))
    least = _blend(USUAL_LINK, _STRICT_LINK, records / (records + 1000))
    return float(max(least, 1 - math.log2(records**2) / max(evidence, 1.0)))


def valley(distances: Floats, records: int, highest: float) -> Valley:
    """Where raising the threshold adds fewest links for each one made, unless that is far-fetched.

    A wide valley leaves the choice open. It then goes by how far the duplicates found so far spread.
    """
    distances = np.sort(distances)
    # Past both heaps nothing is added either, so the threshold only rises while some records stay apart.
    if len(distances) > (crowded := int(0.9 * records)):
        highest = min(highest, max(USUAL_LINK, distances[crowded]))
    links = _LINKS[: np.searchsorted(_LINKS, highest + 1e-9)]
    below = np.searchsorted(distances, links)
    density = np.exp(-0.5 * ((links[:, None] - distances) / _SMOOTHING) ** 2).sum(1) * _STEP / _SMOOTHING
    growth = np.log((density + 1) / (below + 10) + _NEGLIGIBLE)

    def lowest(expected: float, doubt: float) -> int:
        return int(np.argmin(growth + 0.5 * ((links - expected) / doubt) ** 2))

    linked = int(below[lowest(USUAL_LINK, 0.15)])
    # Many records, and none of them alike by chance, leave room for messier duplicates than any seen.
    clearance = distances[linked] if linked < len(distances) else 1.0
    expected = _blend(USUAL_LINK, np.clip(clearance / _TAIL, USUAL_LINK, 0.45), records / (records + 500))
    if linked:
        spread = np.clip(_TAIL * np.quantile(distances[:linked], 0.9), *_EXPECTED_LINKS)
        expected = _blend(expected, spread, linked / (linked + 20))
    chosen = lowest(expected, 0.1)
    return Valley(float(links[chosen]), float(growth[chosen]))


def reweigh(bits: Floats, matches: Floats, misses: Floats) -> Floats:
    """Shifts weight to the columns that tell matches from the nearest misses, by Fisher's discriminant.

    It takes each column's distances as a row. Columns that change together, as town and postcode do, share
    one weight. The fewer the pairs, the more of each column's `bits` remains.
    """
    pairs = min(matches.shape[1], misses.shape[1])
    if pairs < 2 or len(bits) < 2:
        return bits
    matches, misses = _filled(matches, bits), _filled(misses, bits)
    scatter = (np.cov(matches) + np.cov(misses)) / 2 + _RIDGE * np.eye(len(bits))
    gap, telling = misses.mean(1) - matches.mean(1), np.zeros(len(bits))
    # Coordinate descent, since no weight may be negative.
    for column in np.tile(np.arange(len(bits)), 20):
        step = (gap[column] - scatter[column] @ telling) / scatter[column, column]
        telling[column] = max(0.0, telling[column] + step)
    if not telling.any():
        return bits
    return _blend(bits, telling * bits.sum() / telling.sum(), _MOST_TRUST * pairs / (pairs + 30))


def _filled(columns: Floats, weights: Floats) -> Floats:
    """A column that a pair lacks counts as the mean of those it has."""
    present = ~np.isnan(columns)
    means = weights @ np.where(present, columns, 0) / np.maximum(weights @ present, 1e-9)
    return np.where(present, columns, means)


def loose_threshold(cheap: Floats, usual: float) -> float:
    """A t1 that holds nearly all the matches, given their cheap distances, with room for rarer ones."""
    if not len(cheap):
        return usual
    reach = float(np.quantile(cheap, 0.99))
    seen = reach + _ROOM * (1 - reach)
    return round(max(seen, _blend(usual, seen, len(cheap) / (len(cheap) + 100)), usual - _MOST_TIGHTENING), 2)


def _blend(assumed: Any, seen: Any, trust: float) -> Any:
    return assumed + trust * (seen - assumed)
