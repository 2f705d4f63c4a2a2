"""Event time. The clock follows the records, so a replay agrees, but no stray stamp can move it."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from stream_canopy.spaces.base import Floats

_REMEMBERED, _WITNESSES = 5, 3


def latest_times(earlier: Sequence[float], times: Floats) -> list[float]:
    """What to remember of an ordered stream's times, after these."""
    return [*earlier, *times[-_REMEMBERED:].tolist()][-_REMEMBERED:]


def readings(earlier: Sequence[float], times: Floats) -> Floats:
    """The furthest that an ordered stream's clock has come when each of these records arrives."""
    stream = np.concatenate([np.full(_REMEMBERED - len(earlier), -np.inf), earlier, times[:-1]])
    latest = np.sort(np.lib.stride_tricks.sliding_window_view(stream, _REMEMBERED))
    return np.maximum.accumulate(latest[:, -_WITNESSES])


def reading(*streams: Sequence[float], at_most: float = float("inf")) -> float:
    """A time that three of the streams' latest records have reached. With fewer, no later than `at_most`."""
    latest = sorted(chain(*streams))[-_WITNESSES:]
    if len(latest) == _WITNESSES:
        return latest[0]
    return min(latest[0], at_most) if latest else float("-inf")
