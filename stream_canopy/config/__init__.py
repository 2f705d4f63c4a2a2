"""Settings: what they are, and how they are gathered."""

from stream_canopy.config.load import build, load
from stream_canopy.config.schema import (
    CanopySettings,
    FieldRule,
    InputSettings,
    KafkaSettings,
    RedisSettings,
    RefineSettings,
    Settings,
)
from stream_canopy.config.values import Duration, Secret

__all__ = [
    "CanopySettings",
    "Duration",
    "FieldRule",
    "InputSettings",
    "KafkaSettings",
    "RedisSettings",
    "RefineSettings",
    "Secret",
    "Settings",
    "build",
    "load",
]
