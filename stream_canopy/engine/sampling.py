"""Append mode's bounded sample: a reservoir for each canopy, weighted by the records it stands for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_canopy.engine.change import Arrivals, Ledger, Stats, Tally
from stream_canopy.engine.shape import Shape
from stream_canopy.refine.clusters import Sample
from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.compiled import kernel

_MOST_RECORDS = 400_000
_MOST_NUMBERS = 32_000_000
_SKETCHED = 256  # the coordinates that k-means and EM give a record with no dimensions of its own
# With `refine.half_life`, a canopy lighter than this has faded out of the clusters.
_FADED = 0.5


class Offers(NamedTuple):
    """Records for the reservoirs. The nth of a canopy takes a free place, else place `luck * n` if any."""

    rows: Ints
    canopy: Ints  # a position in the tally
    rank: Ints
    luck: Floats


def budget(shape: Shape) -> int:
    """How many records one refinement reads, beyond one for each canopy."""
    sketch = 1 if shape.settings.refine.method == "agglomerative" else _SKETCHED
    return min(_MOST_RECORDS, _MOST_NUMBERS // int(shape.state["dimensions"] or sketch))


def places(shape: Shape, canopies: int) -> int:
    """The size of each reservoir. It shrinks in a large model, where a refinement could not read it all."""
    return min(shape.settings.refine.sample, max(4, 4 * budget(shape) // max(1, canopies)))


def offers(tally: Tally, arrivals: Arrivals, weights: Floats, size: int, salt: float) -> Offers:
    """Those that may win a place, given each canopy's weight so far or any lower guess at it.

    Weights that fade can repeat, so they need a `salt` that does not.
    """
    rows, luck = _lucky(tally.born, arrivals.canopy, arrivals.rank, weights, size, float(salt))
    return Offers(rows, arrivals.canopy[rows], arrivals.rank[rows], luck)


def fading(age: Floats, half_life: float | None) -> Floats:
    """The share of a weight that is left after `age` seconds. A time in the future gains nothing."""
    return np.exp2(-np.maximum(age, 0) / (half_life or np.inf))


def gains(tally: Tally, arrivals: Arrivals, ages: Floats, half_life: float | None) -> Floats:
    """The weight that a batch adds to each canopy."""
    if half_life is None:
        return tally.counts.astype(float)
    return np.bincount(arrivals.canopy, fading(ages, half_life), len(tally.born)).astype(float)


def weights_at(stats: Stats, now: float, half_life: float | None) -> Floats:
    if half_life is None:
        return stats["count"]
    weights = stats["weight"] * fading(now - stats["at"], half_life)
    return np.where(weights < _FADED, 0, weights)


def water_level(held: Ints, total: int) -> int:
    """The most to read from each reservoir so that all together stay within `total`; at least 1."""
    fuller = np.cumsum(np.bincount(held, minlength=2)[::-1])[::-1][1:]
    return max(1, int(np.searchsorted(np.cumsum(fuller), total, side="right")))


def read_sample(shape: Shape, ledger: Ledger, canopies: Sequence[str], now: float) -> tuple[Ints, Sample]:
    """Also gives the canopy that each record was sampled in, as a position in the list."""
    stats = ledger.stats(canopies)
    weights = weights_at(stats, now, shape.settings.refine.half_life)
    held = np.minimum(stats["held"], np.ceil(weights)).astype(np.int64)
    owners, ids, values = ledger.sample(canopies, np.minimum(held, water_level(held, budget(shape))))
    return owners, Sample(ids, values, weights[owners] / np.bincount(owners, minlength=1)[owners])


@kernel
def _lucky(
    born: Ints, canopy: Ints, rank: Ints, weights: Floats, size: int, salt: float
) -> tuple[Ints, Floats]:
    """The luck is a hash and not drawn from a generator, so that the sample is the same at any batch size."""
    rows, luck, found = np.empty(len(rank), np.int64), np.empty(len(rank)), 0
    for row in range(len(rank)):
        nth = weights[canopy[row]] + rank[row]
        bits = np.float64(nth + salt).view(np.uint64)
        bits += np.uint64(born[canopy[row]]) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        bits = (bits ^ bits >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
        rows[found], luck[found] = row, np.int64(bits >> np.uint64(11)) * 2.0**-53
        found += luck[found] * nth < size
    return rows[:found], luck[:found]
