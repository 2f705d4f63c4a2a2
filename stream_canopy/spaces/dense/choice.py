"""Chooses the sieve that suits the data, by trying the likely ones on a few of the records in hand."""

from collections.abc import Callable

import numpy as np

from stream_canopy.spaces.base import Floats
from stream_canopy.spaces.dense.arrays import spaced
from stream_canopy.spaces.dense.exact import MANHATTAN, distance_work
from stream_canopy.spaces.dense.lens import Lens
from stream_canopy.spaces.dense.scan import Scan, scan_work
from stream_canopy.spaces.dense.sieve import Sieve
from stream_canopy.spaces.dense.tree import Tree, tree_work

_WIDTHS = (4, 8, 12, 16, 24, 32, 48, 64, 80, 96, 112, 128, 160, 192, 256, 320, 384, 512)
_WIDEST_TREE = 32
_TRIAL_ROWS = 64


def first_sieve(metric: int, centers: Floats, radius: float, hint: Lens | None) -> Sieve:
    """One that costs nothing to choose. `hint` is a lens that suited another index of the same space."""
    lens = hint or Lens.plain(metric, centers, radius)
    return Tree(lens) if lens.sums_gaps else Scan(lens, centers)


def choosing_work(centers: int, dimensions: int, axes: int) -> float:
    """Processor cycles for `better_sieve`, roughly."""
    return 2e6 + 4 * dimensions * axes * (axes + 32) + centers * (1500 + dimensions * (4 + axes / 16))


def more_axes(axes: int, dimensions: int) -> int:
    """How many to try after that many. Past half of many dimensions, projecting costs what it saves."""
    most = min(dimensions, max(64, dimensions // 32 * 16), _WIDTHS[-1])
    return min(most, max(32, 2 * axes, min(dimensions // 128 * 16, 64)))


def better_sieve(
    current: Sieve, centers: Floats, points: Floats, radius: float, axes: int
) -> tuple[Sieve, float]:
    """The best sieve with up to that many axes, perhaps the current one, and its work for a record."""
    size, dimensions = centers.shape
    metric, trial = current.lens.metric, spaced(points[::2], _TRIAL_ROWS).copy()
    plain = Lens.plain(metric, centers, radius)
    wanted = max(256, 6 * axes)
    sample = spaced(centers[::2], wanted)
    turned = plain.turned(np.concatenate([sample, spaced(points[1::2], wanted - len(sample))]), axes)
    passing = _passing(turned, centers, trial, radius)
    confirming = {width: share * size * distance_work(dimensions) for width, share in passing.items()}
    lenses = {width: turned.cut(width) for width in confirming}

    # Each lens with the work that it costs under any sieve.
    options = [(lens, lens.work + confirming[width]) for width, lens in lenses.items()]
    scanned, floor = min(
        [(plain, plain.work + min(confirming.values()) * (axes == dimensions)), *options],
        key=lambda option: option[1] + scan_work(size, option[0].width),
    )
    # A tree reads an unknown part of the centers; the guess only serves to pick its width.
    boxed, boxed_floor = min(
        (option for option in options if option[0].width <= _WIDEST_TREE),
        key=lambda option: option[1] + tree_work(size**0.4, option[0].width),
    )
    makers: list[tuple[float, Callable[[], Sieve]]] = [
        (boxed_floor + tree_work(4, boxed.width), lambda: Tree(boxed)),
        (floor + scan_work(size, scanned.width), lambda: Scan(scanned, centers)),
    ]
    # A plain tree needs no projecting, which matters less as a tree grows. Only it can sum gaps.
    if metric == MANHATTAN or (dimensions <= _WIDEST_TREE and not isinstance(current, Tree)):
        makers.insert(0, (plain.work + tree_work(4, dimensions), lambda: Tree(plain)))

    # Building is dear, so only a sieve that could win clearly is tried.
    best, least = current, _work(current, trial, radius)
    for at_best, make in makers:
        if at_best < 0.8 * least:
            sieve = make()
            sieve.follow(centers, 0)
            if (work := _work(sieve, trial, radius)) < 0.9 * least:
                best, least = sieve, work
    return best, least


def search_work(lens: Lens, rows: int, sieving: float, candidates: int) -> float:
    return rows * lens.work + sieving + candidates * distance_work(len(lens.origin))


def _passing(lens: Lens, centers: Floats, trial: Floats, radius: float) -> dict[int, float]:
    """For each width, the share of pairs that sketches so wide cannot rule out."""
    # These centers had no part in choosing the axes. More of them stand in for records, if those are few.
    others = spaced(centers[1::2], 512 + _TRIAL_ROWS)
    records, reach = lens.sketch(np.concatenate([trial, others[: _TRIAL_ROWS - len(trial)]]), radius)
    left, right = records.astype(np.float64), lens.sketch(others[::-1][:512].copy())[0].astype(np.float64)
    room, shares, start = np.minimum(reach, 1e19)[:, None] ** 2 + np.zeros(len(right)), {}, 0
    for width in [*(width for width in _WIDTHS if width < lens.width), lens.width]:
        a, b = left[:, start:width], right[:, start:width]
        room += 2 * a @ b.T
        room -= np.einsum("ij,ij->i", a, a)[:, None]
        room -= np.einsum("ij,ij->i", b, b)
        # Seeing no pair does not prove there is none, least of all in a narrow sketch.
        shares[width], start = (np.count_nonzero(room >= 0) + 64 / width**2) / room.size, width
    return shares


def _work(sieve: Sieve, trial: Floats, radius: float) -> float:
    starts, slots, sieving = sieve.candidates(*sieve.lens.sketch(trial, radius))
    return search_work(sieve.lens, len(starts) - 1, sieving, len(slots)) / (len(starts) - 1)
