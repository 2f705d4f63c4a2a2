"""Canopy clustering of a live stream."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_canopy.client import Client
    from stream_canopy.estimator import CanopyClustering

__all__ = ["CanopyClustering", "Client"]

_HOMES = {"CanopyClustering": "stream_canopy.estimator", "Client": "stream_canopy.client"}


def __getattr__(name: str) -> Any:
    # scikit-learn and numba take a second to load, which `--help` and queries should not pay.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
