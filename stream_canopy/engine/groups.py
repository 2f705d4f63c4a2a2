"""Splits a batch by `input.group_by`, and puts the groups' answers back in the batch's order."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stream_canopy.spaces.base import Ints, Neighbours

Rows = Ints | slice


def split(groups: Sequence[str] | None) -> dict[str, Rows]:
    """The rows of each group. With no grouping there is one, named ""."""
    if groups is None:
        return {"": slice(None)}
    rows = defaultdict(list)
    for row, group in enumerate(groups):
        rows[group].append(row)
    return {group: np.array(found, np.int64) for group, found in rows.items()}


def order(parts: Sequence[Rows]) -> Rows:
    """The index that takes the parts' rows, laid end to end, back to the batch's order."""
    return slice(None) if len(parts) == 1 else np.argsort(np.concatenate(list(map(np.asarray, parts))))


def join(parts: Sequence[Neighbours], back: Rows) -> Neighbours:
    if isinstance(back, slice):
        return parts[0]
    ends = np.concatenate([part.starts[1:] for part in parts])
    lengths = ends - np.concatenate([part.starts[:-1] for part in parts])
    old_starts = np.cumsum(lengths) - lengths
    starts = np.append(0, np.cumsum(lengths[back]))
    entries = np.arange(starts[-1]) + np.repeat(old_starts[back] - starts[:-1], lengths[back])
    return Neighbours(
        starts,
        np.concatenate([part.slots for part in parts])[entries],
        np.concatenate([part.distances for part in parts])[entries],
    )
