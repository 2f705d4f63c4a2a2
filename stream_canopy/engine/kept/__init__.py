"""Upsert mode: every live record is kept by id."""

from stream_canopy.engine.kept.model import KeptModel

__all__ = ["KeptModel"]
