"""The model for each `input.mode`."""

from collections.abc import Callable

from stream_canopy.canopy.centers import NewIds
from stream_canopy.engine.model import Model
from stream_canopy.engine.shape import Shape


def open_model(shape: Shape, new_ids: NewIds, version_floor: Callable[[], int] = lambda: 0) -> Model:
    """In upsert mode, each change numbers its assignments from above `version_floor()`."""
    if shape.settings.input.mode == "upsert":
        from stream_canopy.engine.kept import KeptModel

        return KeptModel(shape, new_ids, version_floor)
    return Model(shape, new_ids)
