"""Append mode's bounded sample: a reservoir for each canopy, weighted by the records it stands for.

Beside it lie the canopy's *firsts*, which stand for themselves alone. `engine/firsts.py` picks them.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from stream_canopy.engine.change import Arrivals, Firsts, Ledger, Stats, Tally
from stream_canopy.engine.shape import Shape
from stream_canopy.refine.clusters import Sample
from stream_canopy.spaces.base import Flags, Floats, Ints, Space, Values
from stream_canopy.spaces.compiled import kernel

_MOST_RECORDS = 400_000
_MOST_NUMBERS = 32_000_000
_SKETCHED = 256  # the coordinates that k-means and EM give a record with no dimensions of its own
# With `refine.half_life`, a canopy lighter than this has faded out of the clusters.
_FADED = 0.5
FIRST_PLACES = 1024  # in each canopy; after the last, the oldest is used again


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
    owners, sample = read_held(
        shape, ledger, canopies, np.minimum(held, water_level(held, budget(shape))), now
    )
    rest, sharers = unclaimed(weights, owners, sample.weights)
    sample.weights = np.where(sample.weights > 0, sample.weights, np.maximum(rest / sharers, _FADED))
    return owners, sample


def read_held(
    shape: Shape, ledger: Ledger, canopies: Sequence[str], places: Ints, now: float = 0.0
) -> tuple[Ints, Sample]:
    """The records in these reservoir places, which weigh 0 so far, and the firsts with their own weights.

    With no `now`, none of those has faded.
    """
    owners, ids, values = ledger.sample(canopies, places)
    if not shape.space.has_forms:
        return owners, Sample(ids, values, np.zeros(len(ids)))
    firsts = ledger.firsts(canopies, budget(shape))
    own = fading(now - firsts.times, shape.settings.refine.half_life)
    live = own >= _FADED
    twins, places_won = _twins(firsts, live, (owners, ids, values), shape.space)
    single = np.ones(len(ids), np.bool_)
    single[places_won] = False
    # Where a reservoir holds nothing but firsts, those must stand for the rest too.
    own[twins] *= np.isin(firsts.owners[twins], owners[single])
    owners, ids = np.append(firsts.owners, owners), firsts.ids + ids
    rows = np.flatnonzero(np.append(live, single))
    rows = rows[np.argsort(owners[rows], kind="stable")]
    values, weights = np.concatenate([firsts.values, values]), np.append(own, np.zeros(len(single)))
    return owners[rows], Sample([ids[row] for row in rows.tolist()], values[rows], weights[rows])


def _twins(
    firsts: Firsts, live: Flags, reservoirs: tuple[Ints, list[str], Values], space: Space
) -> tuple[list[int], list[int]]:
    """The live firsts that won a place in a reservoir too, and those places. An id alone can repeat."""
    owners, ids, values = reservoirs
    rows = np.flatnonzero(np.fromiter(map(set(firsts.ids).__contains__, ids), np.bool_)).tolist()
    keys = zip(owners[rows].tolist(), map(ids.__getitem__, rows), space.pack(values[rows]), strict=True)
    row_of = dict(zip(keys, rows, strict=True))
    wanted = enumerate(zip(firsts.owners.tolist(), firsts.ids, space.pack(firsts.values), strict=True))
    found = {first: row_of.pop(key) for first, key in compress(wanted, live) if key in row_of}
    return list(found), list(found.values())


def unclaimed(totals: Floats, owners: Ints, claimed: Floats) -> tuple[Floats, Ints]:
    """For each record: what the firsts leave of its canopy's total, and how many records share that."""
    rest = totals[owners] - np.bincount(owners, claimed, 1)[owners]
    return rest, np.maximum(np.bincount(owners, claimed == 0, 1)[owners], 1)


def first_places(counts: Ints, most: int) -> tuple[Ints, Ints]:
    """The owners and places of the latest firsts, about `most` in all, of canopies that had `counts`."""
    held = np.minimum(counts, FIRST_PLACES)
    held = np.minimum(held, water_level(held, most))
    owners = np.repeat(np.arange(len(counts)), held)
    return owners, (np.arange(len(owners)) + (counts - np.cumsum(held))[owners]) % FIRST_PLACES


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
