"""What a record is and how far apart two are. No I/O."""

from importlib import import_module

from msgspec.structs import replace

from stream_canopy.config import Settings
from stream_canopy.errors import SettingsError
from stream_canopy.spaces.base import Space

# Loaded on demand, so that one kind does not pay for another's libraries.
_KINDS = {
    "vector": ("dense", "DenseSpace"),
    "text": ("text", "TextSpace"),
    "log": ("log", "LogSpace"),
    "record": ("record", "RecordSpace"),
}


def space_type(settings: Settings) -> type[Space]:
    module, name = _KINDS[settings.input.kind]
    found: type[Space] = getattr(import_module(f"{__name__}.{module}"), name)
    return found


def with_defaults(settings: Settings) -> Settings:
    """Fills in the settings that were left to the kind. Spaces and refinements expect this done."""
    defaults = space_type(settings).defaults
    metric = settings.canopy.metric or defaults.metrics[0]
    if metric not in defaults.metrics:
        raise SettingsError(
            f"canopy.metric: kind {settings.input.kind} takes {' or '.join(defaults.metrics)}, not {metric}"
        )
    mode = settings.input.mode or defaults.mode
    if mode == "upsert" and settings.refine.half_life:
        raise SettingsError("refine.half_life needs input.mode: append; kept records count until deleted")
    return replace(
        settings,
        input=replace(settings.input, mode=mode),
        canopy=replace(settings.canopy, metric=metric),
        refine=replace(
            settings.refine,
            method=settings.refine.method or defaults.method,
            linkage=settings.refine.linkage or defaults.linkage,
        ),
    )
