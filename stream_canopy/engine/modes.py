"""The model for each `input.mode`."""

from stream_canopy.canopy.centers import NewIds
from stream_canopy.engine.model import Model
from stream_canopy.engine.shape import Shape


def open_model(shape: Shape, new_ids: NewIds) -> Model:
    if shape.settings.input.mode == "upsert":
        from stream_canopy.engine.kept import KeptModel

        return KeptModel(shape, new_ids)
    return Model(shape, new_ids)
