"""Chooses t1 and t2 from the warm-up records, and tells when they have stopped fitting."""

from collections.abc import Sequence

import numpy as np

from stream_canopy.config import Settings
from stream_canopy.spaces.base import Floats, Space, Values

# A slow stream settles its `auto` thresholds on no fewer records than this.
FEWEST_RECORDS = 200


def choose(
    space: Space, values: Values, settings: Settings, groups: Sequence[str] | None = None
) -> tuple[float, float]:
    """t1 and t2: those that are set, and for each `auto` what suits these records."""
    t1, t2 = settings.canopy.t1, settings.canopy.t2
    if t1 != "auto" and t2 != "auto":
        return t1, t2
    loose, tight = suggest(space, values, groups)
    if t1 != "auto":
        return t1, t1 * tight / loose
    if t2 != "auto":
        return t2 * loose / tight, t2
    return loose, tight


def suggest(space: Space, values: Values, groups: Sequence[str] | None = None) -> tuple[float, float]:
    """The t1 and t2 that suit these records, whatever is set."""
    if own := space.thresholds(values):
        return own
    probes = values[np.random.default_rng(0).permutation(len(values))[:1000]]
    distances: Floats = space.cheap(probes, probes)
    apart = np.sort(np.where(distances > 1e-12, distances, np.inf))[:, min(4, len(probes) // 8)]
    apart = apart[np.isfinite(apart)]
    tight = 1.2 * float(np.median(apart)) if len(apart) else 1e-3
    return 1.4 * tight, tight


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
