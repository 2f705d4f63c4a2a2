"""Work on lists of neighbours that every index and the rule share."""

from collections.abc import Sequence

import numpy as np

from stream_canopy.spaces.base import Neighbours


def stack(parts: Sequence[Neighbours]) -> Neighbours:
    """The rows of the parts, one part after another."""
    if len(parts) == 1:
        return parts[0]
    starts, total = [parts[0].starts[:1]], 0
    for part in parts:
        starts.append(part.starts[1:] + total)
        total += len(part.slots)
    _, slots, distances = zip(*parts, strict=True)
    return Neighbours(np.concatenate(starts), np.concatenate(slots), np.concatenate(distances))
