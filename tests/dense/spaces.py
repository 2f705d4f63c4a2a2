"""Dense spaces for tests."""

import itertools

from stream_canopy.config import CanopySettings, InputSettings, Settings
from stream_canopy.spaces import with_defaults
from stream_canopy.spaces.dense import DenseSpace


def settings_for(metric="euclidean", index="exact", **given):
    canopy = CanopySettings(metric=metric, index=index)
    return with_defaults(Settings(input=InputSettings(**given), canopy=canopy))


def space_for(dimensions, metric="euclidean", index="exact"):
    state = {"fields": ["vector"], "widths": [dimensions], "dimensions": dimensions}
    return DenseSpace(settings_for(metric, index), state)


def rows_of(neighbours):
    starts = neighbours.starts.tolist()
    return [neighbours.slots[start:end].tolist() for start, end in itertools.pairwise(starts)]
