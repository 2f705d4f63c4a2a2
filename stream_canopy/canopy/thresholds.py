"""Chooses t1 and t2 from the warm-up records, and tells when they have stopped fitting."""

from collections.abc import Sequence

import numpy as np

from stream_canopy.canopy.rule import assign
from stream_canopy.config import Settings
from stream_canopy.spaces.base import Floats, Space, Values

# A slow stream settles its `auto` thresholds on no fewer records than this.
FEWEST_RECORDS = 200

_MOST_RECORDS = 10_000
_PROBES = 600
_STEPS_PER_DOUBLING = 16
# t2 stands this far above the scale that was found. In many dimensions distances crowd together, so without
# a margin a slightly wider group would found a canopy with every record.
_MARGIN = 1.15
_WIDEST = 2.0  # t1 / t2
_NARROWEST = 1.02
_OVERLAP = 5.0  # canopies for each record
# With no two records apart there is no scale to learn. Too small a t2 loses least: refinement can merge.
_UNKNOWN_SCALE = 0.05


def choose(
    space: Space, values: Values, settings: Settings, groups: Sequence[str] | None = None
) -> tuple[float, float]:
    """t1 and t2: those that are set, and for each `auto` what suits these records."""
    t1, t2 = settings.canopy.t1, settings.canopy.t2
    if t1 != "auto" and t2 != "auto":
        return t1, t2
    loose, tight = suggest(space, values, groups)
    if t1 != "auto":
        return t1, t1 * (tight / loose)
    if t2 != "auto":
        return t2 * (loose / tight), t2
    return loose, tight


def suggest(space: Space, values: Values, groups: Sequence[str] | None = None) -> tuple[float, float]:
    """The t1 and t2 that suit these records, whatever is set."""
    if own := space.thresholds(values):
        return own
    crowds = Crowds(space, values, groups)
    if not len(crowds.radii):
        return _WIDEST * _UNKNOWN_SCALE, _UNKNOWN_SCALE
    tight = _rounded(_MARGIN * crowds.scale())
    return _rounded(_loose(space, crowds.values, tight)), tight


class Crowds:
    """How many distinct records lie within each of many radii of some of them, the probes.

    A record with n within t2 of it founds a canopy about one time in n, so these counts foretell the canopies
    at every threshold at once, in any order of arrival.
    """

    def __init__(self, space: Space, values: Values, groups: Sequence[str] | None) -> None:
        owners = np.unique(groups, return_inverse=True)[1] if groups else np.zeros(len(values), np.int64)
        distinct = {key: row for row, key in enumerate(zip(owners.tolist(), space.pack(values), strict=True))}
        rows = np.random.default_rng(0).permutation(list(distinct.values()))[:_MOST_RECORDS]
        values, owners = values[rows], owners[rows]
        self.values = values
        distances = space.cheap(values[:_PROBES], values)
        peers = owners[:_PROBES, None] == owners
        if peers.sum(axis=1).mean() < 8:
            # Groups this small show no scale of their own.
            peers[:] = True
        self.peers = peers.sum(axis=1)
        apart = peers & (distances > 0)
        np.fill_diagonal(apart, False)
        steps = np.floor(np.log2(distances[apart]) * _STEPS_PER_DOUBLING).astype(np.int64) + 1
        least, most = (steps.min(), steps.max()) if len(steps) else (0, -1)
        self.radii: Floats = np.exp2(np.arange(least, most + 1) / _STEPS_PER_DOUBLING)
        others, shape = apart.sum(axis=1), (len(apart), len(self.radii))
        cells = np.repeat(np.arange(shape[0]) * shape[1], others) + steps - least
        counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        self.within = counts.cumsum(axis=1) + (self.peers - others)[:, None]

    def scale(self) -> float:
        """The least radius that leaves few enough canopies, or at which tight groups have come together."""
        founders = (1 / self.within).mean(axis=0)
        few = founders <= np.minimum(3 / np.sqrt(self.peers), 0.5).mean()
        doubled = np.minimum(np.arange(len(founders)) + _STEPS_PER_DOUBLING, len(founders) - 1)
        # Tight groups show as a plateau: most records have company, and twice the radius brings little more.
        level = (founders[doubled] >= 0.85 * founders) & ((self.within > 1).mean(axis=0) >= 0.5)
        return float(self.radii[np.argmax(few | level)])


def _loose(space: Space, values: Values, tight: float) -> float:
    """The widest t1 at which a record joins only a few of the canopies that these records found."""
    founders = assign(space, space.index(), values, tight, tight).founders
    probes = slice(_PROBES)
    distances = space.cheap(values[probes], values[founders]).ravel()
    allowed = int(_OVERLAP * len(values[probes]))
    limit = np.partition(distances, allowed)[allowed] if allowed < len(distances) else np.inf
    return float(np.clip(limit, _NARROWEST * tight, _WIDEST * tight))


def _rounded(value: float) -> float:
    """To three figures, which a person can copy into the settings."""
    return float(f"{value:.3g}")


def misfit(records: int, canopies: int, largest: int, founding: float, overlap: float) -> str | None:
    """What is wrong with the thresholds, if anything.

    `largest` is the highest count of a canopy, `founding` the share of recent records that founded one, and
    `overlap` the mean number of canopies that a record joins.
    """
    if records < FEWEST_RECORDS:
        return None
    if founding >= 0.9:
        return "almost every record founds one canopy of its own: t2 is too small"
    if largest >= 0.99 * records and canopies <= 3:
        return "one canopy holds everything: t2 is too large"
    if overlap >= max(50, canopies / 2):
        return "records join most of the canopies: t1 is too large"
    return None
