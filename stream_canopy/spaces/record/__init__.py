"""The record kind: people, products, places or citations, matched field by field."""

from stream_canopy.spaces.record.space import RecordSpace

__all__ = ["RecordSpace"]
