"""Event time. The clock follows the records, so a replay agrees, but no stray stamp can move it."""

from collections.abc import Sequence
from statistics import median_low

from stream_canopy.spaces.base import Floats

_VOTERS = 5


def latest_times(earlier: Sequence[float], times: Floats) -> list[float]:
    """What to remember of an ordered stream's times, after these."""
    return [*earlier, *times[-_VOTERS:].tolist()][-_VOTERS:]


def reading(latest: Sequence[float]) -> float:
    """A time that most of the latest records have reached."""
    return median_low(latest) if latest else float("-inf")
