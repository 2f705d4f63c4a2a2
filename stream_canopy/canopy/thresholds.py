"""Chooses t1 and t2 from the warm-up records, and tells when they have stopped fitting."""

from collections.abc import Sequence

import numpy as np

from stream_canopy.canopy.rule import assign
from stream_canopy.config import Settings
from stream_canopy.spaces.base import Floats, Ints, Space, Values
from stream_canopy.spaces.compiled import kernel

# A slow stream settles its `auto` thresholds on no fewer records than this.
FEWEST_RECORDS = 200

# When fewer distinct records than this come again and again, each is taken for a cluster of its own.
FEW_DISTINCT = 30

_MOST_RECORDS = 10_000
_PROBES = 600
# A float's exponent and first four bits number 16 steps to each doubling.
_STEPS_PER_DOUBLING, _STEP_SHIFT = 16, 48
_ROUNDING = 1e-12  # what is left of the cosine distance between two vectors of one direction
# t2 stands this far above the scale that was found. In many dimensions distances crowd together, so without
# a margin a slightly wider group would found a canopy with every record.
_MARGIN = 1.15
_WIDEST = 2.0  # t1 / t2
_NARROWEST = 1.02
_OVERLAP = 5  # canopies for each record
# With no two records apart there is no scale to learn. Too small a t2 loses least: refinement can merge.
_UNKNOWN_SCALE = 0.05


def choose(
    space: Space, values: Values, settings: Settings, groups: Sequence[str] | None = None
) -> tuple[float, float]:
    """t1 and t2: those that are set, and for each `auto` what suits these records."""
    t1, t2 = settings.canopy.t1, settings.canopy.t2
    if t2 != "auto":
        return loose_for(space, values, t2) if t1 == "auto" else t1, t2
    loose, tight = suggest(space, values, groups)
    return (loose, tight) if t1 == "auto" else (t1, t1 * (tight / loose))


def suggest(space: Space, values: Values, groups: Sequence[str] | None = None) -> tuple[float, float]:
    """The t1 and t2 that suit these records, whatever is set."""
    if own := space.thresholds(values):
        return own
    crowds = _Crowds(space, values, groups)
    if not len(crowds.radii):
        tight = _UNKNOWN_SCALE
    elif crowds.distinct < min(FEW_DISTINCT, len(values) / 4):
        tight = crowds.radii[0] / (_MARGIN * _WIDEST)
    else:
        tight = _MARGIN * crowds.scale(space.settings.refine.clusters)
    tight = rounded(min(tight, 0.95 * _unrelated(space)))
    return loose_for(space, values, tight), tight


def loose_for(space: Space, values: Values, tight: float) -> float:
    """The t1 to go with this t2: the widest at which a record joins only a few canopies."""
    if own := space.thresholds(values):
        loose = tight * own[0] / own[1]
    else:
        values = values[np.random.default_rng(0).permutation(len(values))[:_MOST_RECORDS]]
        founders = assign(space, space.index(), values, tight, tight).founders
        distances = space.cheap(values[:_PROBES], values[founders]).ravel()
        allowed = _OVERLAP * len(values[:_PROBES])
        limit = np.partition(distances, allowed)[allowed] if allowed < len(distances) else np.inf
        loose = float(np.clip(limit, _NARROWEST * tight, _WIDEST * tight))
    return max(tight, rounded(min(loose, (tight + _unrelated(space)) / 2)))


def rounded(threshold: float) -> float:
    """To three figures, which a person can copy into the settings."""
    return float(f"{threshold:.3g}")


def _unrelated(space: Space) -> float:
    """The distance between records with nothing in common. A canopy this wide holds everything."""
    return 1.0 if space.settings.canopy.metric in ("cosine", "jaccard") else np.inf


class _Crowds:
    """How many distinct records lie within each of many radii of some of them, the probes.

    A record with n within t2 of it founds a canopy about one time in n, so these counts foretell the canopies
    at every threshold at once, in any order of arrival.
    """

    def __init__(self, space: Space, values: Values, groups: Sequence[str] | None) -> None:
        owners = np.unique(groups, return_inverse=True)[1] if groups else np.zeros(len(values), np.int64)
        distinct = {key: row for row, key in enumerate(zip(owners.tolist(), space.pack(values), strict=True))}
        rows = np.random.default_rng(0).permutation(list(distinct.values()))[:_MOST_RECORDS]
        values, owners, self.distinct = values[rows], owners[rows], len(rows)
        self.peers = np.bincount(owners)[owners[:_PROBES]]
        if self.peers.mean() < 8:
            # Groups this small show no scale of their own.
            owners, self.peers = np.zeros_like(owners), np.full_like(self.peers, len(owners))
        distances = np.ascontiguousarray(space.cheap(values[:_PROBES], values), np.float64)
        least, counts = _histograms(distances, owners, _ROUNDING * (_unrelated(space) == 1))
        self.radii: Floats = (np.arange(least, least + counts.shape[1]) << _STEP_SHIFT).view(np.float64)
        self.within = counts.cumsum(axis=1) + (self.peers - counts.sum(axis=1))[:, None]

    def scale(self, clusters: int | str) -> float:
        """The least radius that leaves few enough canopies, or at which tight groups have come together."""
        founders = (1 / self.within).mean(axis=0)
        # Each canopy brings a sample, and many clusters need a large one.
        canopies = np.maximum(3 * np.sqrt(self.peers), 1.5 * clusters if isinstance(clusters, int) else 0)
        few = founders <= np.minimum(canopies / self.peers, 0.34).mean()
        # Tight groups show as a plateau: most records have company, and twice the radius brings little more.
        # Among few records that happens by chance, so it must hold to four times the radius.
        span = _STEPS_PER_DOUBLING * (1 if self.distinct >= _PROBES else 2)
        padded = np.pad(founders, span, constant_values=(1, founders[-1]))
        narrower, wider = padded[: -2 * span], padded[2 * span :]
        # A long tail is level too, but with no drop before it.
        level = (wider >= 0.85 * founders) & (narrower >= 1.35 * founders)
        level &= (self.within > 1).mean(axis=0) >= 0.5
        return float(self.radii[np.argmax(few | level)])


@kernel
def _histograms(distances: Floats, owners: Ints, nothing: float) -> tuple[int, Ints]:
    """The first step, and how many of each probe's group lie just under each step. Overwrites `distances`."""
    bits, least, most = distances.view(np.int64), 1 << 15, -1
    for probe in range(len(bits)):
        for row in range(len(owners)):
            if owners[row] == owners[probe] and distances[probe, row] > nothing and row != probe:
                step = bits[probe, row] = bits[probe, row] >> _STEP_SHIFT
                least, most = min(least, step), max(most, step)
            else:
                bits[probe, row] = -1
    counts = np.zeros((len(bits), max(0, most + 1 - least)), np.int64)
    for probe in range(len(bits)):
        for step in bits[probe]:
            if step >= 0:
                counts[probe, step - least] += 1
    return least + 1, counts


def misfit(records: int, canopies: int, largest: int, founding: float, overlap: float) -> str | None:
    """What is wrong with the thresholds, if anything.

    `largest` is the highest count of a canopy, `founding` the share of recent records that founded one, and
    `overlap` the mean number of canopies that a record joins.
    """
    if records < FEWEST_RECORDS:
        return None
    if founding >= 0.9:
        return "almost every record founds one: canopy.t2 is too small"
    if largest >= 0.99 * records and canopies <= 3:
        return "one canopy holds everything: canopy.t2 is too large"
    if overlap >= max(50, canopies / 2):
        return "records join most of the canopies: canopy.t1 is too large"
    return None
