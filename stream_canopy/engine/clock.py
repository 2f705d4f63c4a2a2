"""Event time. The clock follows the records, so a replay agrees, but no stray stamp can move it."""

from collections.abc import Sequence
from itertools import chain

from stream_canopy.spaces.base import Floats

_REMEMBERED, _WITNESSES = 5, 3


def latest_times(earlier: Sequence[float], times: Floats) -> list[float]:
    """What to remember of an ordered stream's times, after these."""
    return [*earlier, *times[-_REMEMBERED:].tolist()][-_REMEMBERED:]


def reading(*streams: Sequence[float], at_most: float = float("inf")) -> float:
    """A time that three of the streams' latest records have reached. With fewer, no later than `at_most`."""
    latest = sorted(chain(*streams))[-_WITNESSES:]
    if len(latest) == _WITNESSES:
        return latest[0]
    return min(latest[0], at_most) if latest else float("-inf")
